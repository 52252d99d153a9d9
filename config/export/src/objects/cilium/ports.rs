//! The `toPorts` of a rule.

use picket_model::{Field, Name, Ports, Protocol, RequestMatch};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::requests::{HttpRule, ServerName};
use crate::objects::schema::PortName;

/// One entry of `toPorts`, without what picket cannot check.
#[derive(Deserialize)]
#[serde(try_from = "RawEntry")]
pub struct PortEntry {
    pub ports: Vec<Ports>,
    /// The requests that it allows, unless it allows whole connections.
    pub requests: Option<Vec<RequestMatch>>,
    /// A field that picket cannot check. What depends on it has been left out.
    #[serde(skip)]
    pub unchecked: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawEntry {
    ports: Vec<PortRange>,
    rules: RawRules,
    server_names: Vec<ServerName>,
    listener: Option<IgnoredAny>,
    #[serde(rename = "terminatingTLS")]
    terminating_tls: Option<IgnoredAny>,
    #[serde(rename = "originatingTLS")]
    originating_tls: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawRules {
    http: Vec<HttpRule>,
    dns: Vec<DnsName>,
    kafka: Vec<IgnoredAny>,
    l7proto: Name,
    l7: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DnsName {
    #[serde(rename = "matchName")]
    _name: Option<Name>,
    #[serde(default)]
    match_pattern: Name,
}

impl RawEntry {
    fn unchecked_field(&self) -> Option<&'static str> {
        let rules = &self.rules;
        let allows_all_names = rules.dns.iter().any(|it| it.match_pattern == "*");
        let fields = [
            ("listener", self.listener.is_some()),
            ("terminatingTLS", self.terminating_tls.is_some()),
            ("originatingTLS", self.originating_tls.is_some()),
            ("rules.dns", !rules.dns.is_empty() && !allows_all_names),
            ("rules.kafka", !rules.kafka.is_empty()),
            ("rules.l7proto", !rules.l7proto.is_empty()),
            ("rules.l7", !rules.l7.is_empty()),
        ];
        let mut present = fields.into_iter().filter(|(_, is_set)| *is_set);
        present.next().map(|(field, _)| field)
    }
}

impl TryFrom<RawEntry> for PortEntry {
    type Error = &'static str;

    fn try_from(raw: RawEntry) -> Result<Self, Self::Error> {
        let mut entry = Self {
            ports: Vec::new(),
            requests: None,
            unchecked: raw.unchecked_field(),
        };
        if entry.unchecked.is_some() {
            return Ok(entry);
        }
        let http = raw.rules.http;
        if http.iter().any(|rule| rule.0.is_none()) {
            entry.unchecked = Some("rules.http[].headerMatches[].secret");
        }
        entry.requests = match (http.is_empty(), raw.server_names.is_empty()) {
            (true, true) => None,
            (false, true) => Some(http.into_iter().filter_map(|rule| rule.0).collect()),
            (true, false) => {
                let names = raw.server_names.into_iter().map(|name| name.0);
                Some(vec![RequestMatch::default().with(Field::ServerName, names)])
            }
            (false, false) => {
                return Err("`serverNames` beside `rules.http` needs `terminatingTLS`");
            }
        };
        for range in raw.ports {
            let protocols = match (range.protocol, &entry.requests) {
                (Some(Protocol::TCP) | None, Some(_)) => &[Protocol::TCP][..],
                (Some(_), Some(_)) => return Err("`rules.http` and `serverNames` need TCP"),
                (None, None) => &[Protocol::TCP, Protocol::UDP, Protocol::SCTP],
                (Some(protocol), None) => &[protocol],
            };
            (entry.ports).extend(protocols.iter().map(|&protocol| range.of(protocol)));
        }
        Ok(entry)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "RawRange")]
struct PortRange {
    /// `None` for `ANY`.
    protocol: Option<Protocol>,
    span: Span,
}

enum Span {
    All,
    Numbers(u16, u16),
    Name(Name),
}

impl PortRange {
    fn of(&self, protocol: Protocol) -> Ports {
        match self.span {
            Span::All => Ports::all(protocol),
            Span::Numbers(first, last) => Ports::Range {
                protocol,
                first,
                last,
            },
            Span::Name(ref name) => Ports::Named {
                protocol: Some(protocol),
                name: name.clone(),
            },
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawRange {
    port: Name,
    end_port: u16,
    protocol: RawProtocol,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum RawProtocol {
    #[default]
    Any = 0,
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
    Vrrp = 112,
    Igmp = 2,
    Gre = 47,
    Ipip = 4,
    Ipv6 = 41,
    Esp = 50,
    Ah = 51,
}

impl TryFrom<RawRange> for PortRange {
    type Error = String;

    fn try_from(raw: RawRange) -> Result<Self, String> {
        let protocol = (raw.protocol != RawProtocol::Any).then_some(Protocol(raw.protocol as u8));
        let text = raw.port.trim();
        let span = match (text.parse(), raw.end_port) {
            (Ok(0), 0) => Span::All,
            (Err(_), 0) if text.is_empty() => Span::All,
            // Cilium ignores an `endPort` that is not above the port.
            (Ok(first), last) => Span::Numbers(first, last.max(first)),
            (Err(_), _) => Span::Name(PortName::try_from(Name::from(text).to_lowercase())?.0),
        };
        match (protocol, &span) {
            (Some(protocol), Span::Numbers(..) | Span::Name(_)) if !protocol.has_ports() => {
                Err("this protocol has no ports: remove `port`".into())
            }
            _ => Ok(Self { protocol, span }),
        }
    }
}
