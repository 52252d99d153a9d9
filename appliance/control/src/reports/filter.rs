//! Filters that select traffic by source, destination and port.

use std::cell::LazyCell;
use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;
use std::str::FromStr;

use picket_model::{Port, Protocol};
use picket_policy::{EndNames, EndSet, NameIndex, Snapshot, Target};
use serde::{Deserialize, Serialize};

use super::Connection;

/// Matches one end of a connection.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Socket(SocketAddr),
    End(Target),
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let socket = text.trim().parse().map(Self::Socket);
        let pattern = socket.or_else(|_| text.parse().map(Self::End));
        pattern.map_err(|_| {
            "give an address, ADDRESS:PORT, a range, or CLUSTER[/NAMESPACE[/NAME]]".into()
        })
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(socket) => socket.fmt(f),
            Self::End(target) => target.fmt(f),
        }
    }
}

picket_model::serde_as_text!(Pattern);

/// Selects the traffic that meets every condition given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub either: Option<Pattern>,
    pub from: Option<Pattern>,
    pub to: Option<Pattern>,
    pub protocol: Option<Protocol>,
    pub port: Option<Port>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each pattern, and whether it is for a source alone.
    fn patterns(&self) -> [(Option<&Pattern>, bool); 3] {
        let patterns = [(&self.either, false), (&self.from, true), (&self.to, false)];
        patterns.map(|(pattern, is_source)| (pattern.as_ref(), is_source))
    }

    /// Fails if `snapshot` does not know a name, since an empty result would mislead.
    pub fn check(&self, snapshot: &Snapshot) -> Result<(), String> {
        let names = LazyCell::new(|| NameIndex::of(snapshot.policy()));
        self.patterns().into_iter().try_for_each(|it| match it {
            (None | Some(Pattern::Socket(_) | Pattern::End(Target::Range(None, _))), _) => Ok(()),
            (Some(Pattern::End(target)), is_source) => names.check(target, is_source),
        })
    }

    /// A name that `snapshot` does not know still matches the records that have it.
    pub fn resolve(&self, snapshot: &Snapshot) -> Matcher {
        let [either, from, to] = self.patterns().map(|(pattern, is_source)| {
            pattern.map(|pattern| match pattern {
                Pattern::Socket(socket) => Ends::Socket(*socket),
                Pattern::End(target) => Ends::Set(EndSet::new(target, snapshot, is_source)),
            })
        });
        Matcher {
            either,
            from,
            to,
            protocol: self.protocol,
            port: self.port,
        }
    }
}

#[derive(Clone)]
enum Ends {
    Socket(SocketAddr),
    Set(EndSet),
}

/// A [`Filter`], resolved against one snapshot. The default matches everything.
#[derive(Clone, Default)]
pub struct Matcher {
    either: Option<Ends>,
    from: Option<Ends>,
    to: Option<Ends>,
    protocol: Option<Protocol>,
    port: Option<Port>,
}

impl Matcher {
    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        let has_ends = self.either.is_some() || self.from.is_some() || self.to.is_some();
        !has_ends && self.protocol.is_none() && self.port.is_none()
    }

    pub fn matches(&self, traffic: &Connection) -> bool {
        let (source, destination) = (traffic.source.names(), traffic.destination.names());
        self.matches_ends(&source, &destination, traffic.port())
    }

    /// `port` is the destination's.
    pub fn matches_ends(
        &self,
        source: &EndNames,
        destination: &EndNames,
        port: Option<Port>,
    ) -> bool {
        let protocol = port.map(|it| it.protocol);
        let destination = &EndNames {
            port: (port.filter(|it| it.protocol.has_ports())).map(|it| it.number),
            ..*destination
        };
        let has = |ends: &Ends, end: &EndNames| match ends {
            Ends::Socket(it) => end.address == Some(it.ip()) && end.port == Some(it.port()),
            Ends::Set(set) => set.contains(end, protocol),
        };
        self.protocol.is_none_or(|it| Some(it) == protocol)
            && self.port.is_none_or(|it| Some(it) == port)
            && (self.either.iter()).all(|ends| has(ends, source) || has(ends, destination))
            && self.from.iter().all(|ends| has(ends, source))
            && self.to.iter().all(|ends| has(ends, destination))
    }
}

#[cfg(test)]
mod tests {
    use picket_model::Policy;
    use picket_policy::{Compiler, Sides};

    use super::*;

    const POLICY: &str = r#"
version = 1
cluster = [{ name = "east" }, { name = "west" }]
endpoint = [
  { cluster = "west", namespace = "bank", name = "db-0", workload = "StatefulSet/db", node = "n1", addresses = "10.2.0.1" },
  { cluster = "west", namespace = "shop-east", name = "cart", owner = "east", addresses = "10.2.0.2", aliases = { listed_in = "east", namespace = "shop", name = "cart" } },
  { cluster = "west", kind = "node", name = "n1", addresses = "192.168.2.1" },
]
service = [
  { cluster = "west", namespace = "bank", name = "db", addresses = "10.96.0.1", ports = { port = "tcp/443", node_port = 30443, backends = "10.2.0.1:8443" } },
  { cluster = "west", namespace = "bank", name = "headless", ports = { port = "tcp/99", backends = "10.2.0.1:99" } },
]
"#;

    fn snapshot() -> std::sync::Arc<Snapshot> {
        let policy = Policy::parse("policy".as_ref(), POLICY).unwrap();
        Compiler::new(Sides::single()).compile(&policy).unwrap()
    }

    #[test]
    fn a_name_matches_its_pods_workload_and_service() {
        let west = |namespace| EndNames {
            cluster: Some("west"),
            namespace,
            ..EndNames::default()
        };
        let (mut workload, mut service) = (west(Some("bank")), west(Some("bank")));
        (workload.workload, service.service) = (Some("StatefulSet/db"), Some("db"));
        let (mut pod, mut gone) = (workload, workload);
        (pod.pod, gone.pod) = (Some("db-0"), Some("db-9"));
        pod.real_address = "10.2.0.1".parse().ok();
        let (mut node, mut cart) = (west(None), west(Some("shop-east")));
        (node.node, cart.pod) = (Some("n1"), Some("cart"));
        let snapshot = snapshot();
        for (name, end, port, expected) in [
            ("west/bank/db", pod, 1, true),
            ("west/bank/db", service, 1, true),
            ("west/bank/db-9", gone, 1, true),
            ("west/bank/db-0", gone, 1, false),
            ("west/bank/StatefulSet/db", service, 443, false),
            ("west/bank/Service/db", pod, 8443, true),
            ("west/bank/Service/db", workload, 8443, true),
            ("west/bank/Service/db", pod, 443, false),
            ("west/bank/Service/db", node, 30443, true),
            ("west/bank/Service/db", node, 22, false),
            ("west/bank/headless", pod, 99, true),
            ("west/n1", node, 1, true),
            ("west/n1", pod, 1, true),
            ("west/n1", cart, 1, false),
            ("east/shop/cart", cart, 1, true),
            ("east/bank/db", pod, 1, false),
            ("west/10.2.0.1", pod, 1, true),
            ("east/10.2.0.1", pod, 1, false),
        ] {
            let filter = Filter {
                to: Some(name.parse().unwrap()),
                ..Filter::default()
            };
            let (matcher, port) = (filter.resolve(&snapshot), Port::new(Protocol::TCP, port));
            let found = matcher.matches_ends(&EndNames::default(), &end, Some(port));
            assert_eq!(found, expected, "{name} {port} {end:?}");
        }
    }

    #[test]
    fn an_unknown_name_or_a_service_as_the_source_is_refused() {
        let snapshot = snapshot();
        let check = |name: &str| {
            let from = Some(name.parse().unwrap());
            Filter {
                from,
                ..Filter::default()
            }
            .check(&snapshot)
        };
        assert_eq!(check("west/bank/db"), Ok(()));
        for (name, meant) in [
            ("west/bank/db-1", "`west/bank/db-0`? Or `west/bank/db`"),
            ("east/bank/db", "`west/bank/db`"),
            ("db", "`west/bank/db`"),
            ("west/bnak", "`west/bank`"),
            ("west/bank/headless", "`west/bank/StatefulSet/db`"),
            ("west/bank/\u{1b}[2J", "\\u{1b}[2J"),
        ] {
            let error = check(name).unwrap_err();
            assert!(error.contains(meant), "{error}");
        }
    }
}
