//! One rule of a Calico policy.

use picket_model::{Action, Cidr, Field, Name, Pattern, Protocol, RequestMatch};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::expression::{Expression, Label, Test};
use super::parser::{Of, parse};
use crate::objects::direction::Direction;
use crate::objects::field::{Checked, FieldError, ensure};
use crate::objects::schema::{Net, PortNumber, all_addresses};

/// All its conditions must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub direction: Direction,
    pub name: Name,
    pub action: Action,
    pub source: Entity,
    pub destination: Entity,
    pub ports: PortMatch,
    pub requests: RequestMatch,
    /// The fields that a border cannot check.
    pub unchecked: Vec<&'static str>,
}

/// The conditions on one end of a connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entity {
    pub selection: Selection,
    /// `None` is every address.
    pub nets: Option<Vec<Cidr>>,
    pub not_nets: Vec<Cidr>,
    /// The namespace and name of a Service whose endpoints it must be among.
    pub service: Option<(Name, Name)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Selection {
    #[default]
    Any,
    /// The pods and network sets that match.
    Only(Expression),
    /// Every address but those of the pods and network sets that match.
    AllBut(Expression),
}

/// The conditions on the protocol, and on the destination port or the ICMP type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortMatch {
    pub protocol: Option<Protocol>,
    pub not_protocol: Option<Protocol>,
    /// The port must be in this list, unless it is empty.
    pub only: PortList,
    pub not: PortList,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortList {
    /// Both bounds are included.
    pub ranges: Vec<(u16, u16)>,
    pub names: Vec<Name>,
}

impl PortList {
    fn of(entries: &[PortEntry], icmp_type: Option<u8>) -> Self {
        let mut list = Self::default();
        (list.ranges).extend(icmp_type.map(|it| (u16::from(it), u16::from(it))));
        for entry in entries {
            match entry {
                PortEntry::Range(first, last) => list.ranges.push((*first, *last)),
                PortEntry::Name(name) => list.names.push(name.clone()),
            }
        }
        list
    }

    pub fn len(&self) -> usize {
        self.ranges.len() + self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Rule {
    pub(super) fn denying_all(direction: Direction) -> Self {
        Self {
            direction,
            name: "(invalid)".into(),
            action: Action::Deny,
            source: Entity::default(),
            destination: Entity::default(),
            ports: PortMatch::default(),
            requests: RequestMatch::default(),
            unchecked: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RawRule {
    action: RawAction,
    ip_version: Option<u16>,
    protocol: Option<RawProtocol>,
    not_protocol: Option<RawProtocol>,
    #[serde(default)]
    icmp: Icmp,
    #[serde(default, rename = "notICMP")]
    not_icmp: Icmp,
    #[serde(default)]
    source: RawEntity,
    #[serde(default)]
    destination: RawEntity,
    http: Option<Http>,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
enum RawAction {
    Allow,
    Deny,
    Log,
    Pass,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Name")]
struct RawProtocol(Protocol);

impl TryFrom<Name> for RawProtocol {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        Ok(Self(match text.to_ascii_lowercase().as_str() {
            "tcp" => Protocol::TCP,
            "udp" => Protocol::UDP,
            "sctp" => Protocol::SCTP,
            "icmp" => Protocol::ICMP,
            "icmpv6" => Protocol::ICMPV6,
            "udplite" => Protocol(136),
            number => Protocol(number.parse().ok().filter(|it| *it > 0).ok_or_else(|| {
                format!(
                    "`{text}` is not TCP, UDP, SCTP, ICMP, ICMPv6, UDPLite or a number from 1 to 255"
                )
            })?),
        }))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Icmp {
    r#type: Option<u8>,
    code: Option<u8>,
}

#[derive(Deserialize)]
#[serde(try_from = "Name")]
enum PortEntry {
    Range(u16, u16),
    Name(Name),
}

impl TryFrom<Name> for PortEntry {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let (first, last) = text.split_once(':').unwrap_or((&text, &text));
        if let [Ok(first), Ok(last)] = [first, last].map(|it| it.trim().parse::<i64>()) {
            let [first, last] = [first, last].map(PortNumber::try_from);
            return match (first?.0, last?.0) {
                (first, last) if first <= last => Ok(Self::Range(first, last)),
                _ => Err(format!("`{text}` ends before it starts")),
            };
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        match text.chars().all(is_plain) && text.contains(char::is_alphabetic) {
            true => Ok(Self::Name(text)),
            false => Err(format!(
                "`{text}` is not a port, a range such as \"7000:7010\" or a port's name"
            )),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawEntity {
    nets: Vec<Net>,
    not_nets: Vec<Net>,
    selector: Name,
    not_selector: Name,
    namespace_selector: Name,
    service_accounts: Accounts,
    services: Option<Service>,
    ports: Vec<PortEntry>,
    not_ports: Vec<PortEntry>,
    /// Calico Enterprise's DNS names.
    domains: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Accounts {
    names: Vec<Name>,
    selector: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    name: Name,
    #[serde(default)]
    namespace: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Http {
    methods: Vec<Name>,
    paths: Vec<HttpPath>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpPath {
    exact: Name,
    prefix: Name,
}

impl Http {
    fn requests(self) -> Checked<RequestMatch> {
        let mut requests = RequestMatch::default();
        if !self.methods.is_empty() && !self.methods.iter().any(|it| it == "*") {
            let methods = self.methods.into_iter().map(Pattern::Exact);
            requests = requests.with(Field::Method, Vec::from_iter(methods));
        }
        let pattern = |path: HttpPath| match (path.exact.is_empty(), path.prefix.is_empty()) {
            (false, true) => Ok(Pattern::Exact(path.exact)),
            (true, false) => Ok(Pattern::Prefix(path.prefix)),
            _ => Err(FieldError::at(
                "http.paths",
                "give each entry either `exact` or `prefix`",
            )),
        };
        let paths: Vec<_> = (self.paths.into_iter().map(pattern)).collect::<Checked<_>>()?;
        Ok(match paths.is_empty() {
            true => requests,
            false => requests.with(Field::Path, paths),
        })
    }
}

impl RawEntity {
    /// `namespace` is the policy's, and empty for a global one.
    fn selection(&self, namespace: &Name) -> Checked<Selection> {
        let (accounts, namespaces) = (&self.service_accounts, &self.namespace_selector);
        let of_account = parse("serviceAccounts.selector", &accounts.selector, Of::Accounts)?;
        let account = match accounts.names.as_slice() {
            [] => of_account.is_some().then_some(Test::Exists),
            names => Some(Test::one_of(names.to_vec())),
        };
        let own = parse("selector", &self.selector, Of::Endpoints)?;
        let not = parse("notSelector", &self.not_selector, Of::Endpoints)?;
        let scope = parse("namespaceSelector", namespaces, Of::NamespacesOrGlobal)?;
        let selects = own.is_some() || not.is_some() || account.is_some();
        let home = (selects && !namespace.is_empty()).then(|| Expression::in_namespace(namespace));
        let account = account.map(|test| Expression::Test(Label::Account, test));
        let all = [scope.or(home), own, account, of_account];
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        Ok(match not {
            None if all.is_empty() => Selection::Any,
            Some(not) if all.is_empty() => Selection::AllBut(not),
            not => {
                all.extend(not.map(Expression::negated));
                Selection::Only(Expression::And(all))
            }
        })
    }

    fn read(&self, namespace: &Name, ip_version: Option<u16>) -> Checked<Entity> {
        let ranges = |nets: &[Net]| Vec::from_iter(nets.iter().map(|net| net.0));
        let (mut nets, not_nets) = (ranges(&self.nets), ranges(&self.not_nets));
        let is_limited = !nets.is_empty() || !not_nets.is_empty() || ip_version.is_some();
        if nets.is_empty() {
            nets = all_addresses().into();
        }
        // Calico skips a rule for an IP version of which `notNets` has no range.
        let version = |net: &Cidr| if net.first().is_ipv4() { 4 } else { 6 };
        for absent in [4, 6].into_iter().filter(|&it| {
            ip_version.is_some_and(|wanted| wanted != it)
                || !(not_nets.is_empty() || not_nets.iter().any(|net| version(net) == it))
        }) {
            nets.retain(|net| version(net) != absent);
        }
        let service = self.services.as_ref().map(|service| {
            let home = [&service.namespace, namespace];
            let home = home.into_iter().find(|it| !it.is_empty());
            let home = home.ok_or(FieldError::at("services", "missing field `namespace`"))?;
            Ok((home.clone(), service.name.clone()))
        });
        Ok(Entity {
            selection: self.selection(namespace)?,
            nets: is_limited.then_some(nets),
            not_nets,
            service: service.transpose()?,
        })
    }

    fn all_ports(&self) -> impl Iterator<Item = &PortEntry> {
        self.ports.iter().chain(&self.not_ports)
    }
}

impl RawRule {
    fn check(&self, direction: Direction) -> Checked<()> {
        let protocol = self.protocol.map(|it| it.0);
        let is_known = matches!(self.ip_version, None | Some(4 | 6));
        ensure(is_known, "ipVersion", "expected 4 or 6")?;
        for (field, icmp) in [("icmp", self.icmp), ("notICMP", self.not_icmp)] {
            let fits = icmp == Icmp::default() || protocol.is_some_and(Protocol::is_icmp);
            ensure(fits, field, "set `protocol` to ICMP or ICMPv6")?;
        }
        for (field, entity) in [("source", &self.source), ("destination", &self.destination)] {
            let fits = |entry: &PortEntry| {
                protocol.map_or(matches!(entry, PortEntry::Name(_)), Protocol::has_ports)
            };
            let message = "these ports need `protocol` to be TCP, UDP or SCTP";
            ensure(entity.all_ports().all(fits), field, message)?;
        }
        ensure(
            self.destination.services.is_none() || self.destination.all_ports().next().is_none(),
            "destination",
            "`services` brings its own ports: remove `ports` and `notPorts`",
        )?;
        let may_have_http = direction == Direction::Ingress
            && matches!(self.action, RawAction::Allow)
            && protocol.is_none_or(|it| it == Protocol::TCP);
        let message = "only an ingress rule that allows TCP may have this field";
        ensure(self.http.is_none() || may_have_http, "http", message)
    }

    fn unchecked(&self) -> Vec<&'static str> {
        let fields = [
            ("source.ports", !self.source.ports.is_empty()),
            ("source.notPorts", !self.source.not_ports.is_empty()),
            ("source.domains", !self.source.domains.is_empty()),
            ("destination.domains", !self.destination.domains.is_empty()),
            ("icmp.code", self.icmp.code.is_some()),
            ("notICMP.code", self.not_icmp.code.is_some()),
        ];
        let set = fields.into_iter().filter(|(_, is_set)| *is_set);
        set.map(|(field, _)| field).collect()
    }

    /// Returns `None` for a rule that only logs.
    pub fn read(self, namespace: &Name, direction: Direction, name: Name) -> Checked<Option<Rule>> {
        self.check(direction)?;
        // One end is enough to fix the IP version, and the subject's selectors are shared.
        let version = |peer| self.ip_version.filter(|_| direction == peer);
        let source = self.source.read(namespace, version(Direction::Ingress));
        let source = source.map_err(|error| error.within("source"))?;
        let destination = self.destination.read(namespace, version(Direction::Egress));
        let destination = destination.map_err(|error| error.within("destination"))?;
        let action = match self.action {
            RawAction::Allow => Action::Allow,
            RawAction::Deny => Action::Deny,
            RawAction::Pass => Action::Pass,
            RawAction::Log => return Ok(None),
        };
        // With a code, `notICMP` leaves out only part of its type.
        let not_type = self
            .not_icmp
            .r#type
            .filter(|_| self.not_icmp.code.is_none());
        Ok(Some(Rule {
            direction,
            name,
            action,
            source,
            destination,
            ports: PortMatch {
                protocol: self.protocol.map(|it| it.0),
                not_protocol: self.not_protocol.map(|it| it.0),
                only: PortList::of(&self.destination.ports, self.icmp.r#type),
                not: PortList::of(&self.destination.not_ports, not_type),
            },
            unchecked: self.unchecked(),
            requests: self.http.unwrap_or_default().requests()?,
        }))
    }
}
