//! picket's rules, and the ports that they open.

/// The same grant as HAProxy's, and ports without conditions to compare with.
pub const POLICY: &str = "version = 3
cluster = [{ name = 'east', networks = '10.1.0.0/16' }, { name = 'west', networks = '10.2.0.0/16' }]
[[rule]]
action = 'allow'
from = { cluster = 'east' }
ports = 'tcp/80-82'
requests = { method = ['GET', 'PUT'], path = { regex = '/api/v[0-9]+/.*' } }
[[rule]]
action = 'allow'
from = { cluster = 'east' }
ports = 'tcp/90-92'
";
/// The first of three ports: HTTP/1, HTTP/2 and uploads.
pub const INSPECTED: u16 = 80;
pub const PLAIN: u16 = 90;
