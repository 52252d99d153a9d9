//! One rule of an Antrea policy.

use compact_str::format_compact;
use picket_model::{Action, Field, Name, Pattern, Port, Ports, Protocol, RequestMatch};
use serde::Deserialize;
use serde_json::Value;

use super::peer::{self, PEER_FIELDS, Peer, Reference};
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::network_policy::PortEntry;
use crate::objects::schema::{PortNumber, clip};

const IGMP: Protocol = Protocol(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub direction: Direction,
    /// Its position among the rules of its direction.
    pub position: usize,
    pub name: Name,
    pub action: Action,
    /// Its own `appliedTo`, if the policy has none.
    pub subjects: Vec<Peer>,
    /// `None` is everyone.
    pub peers: Option<Vec<Peer>>,
    /// If there are any, they take the place of the peers and ports.
    pub services: Vec<Reference>,
    /// Each entry, with its field that a border cannot check.
    pub ports: Vec<(Ports, Option<&'static str>)>,
    /// If there are any, the rule drops what matches none of them.
    pub requests: Vec<RequestMatch>,
}

impl Rule {
    pub(super) fn denying_all(direction: Direction) -> Self {
        Self {
            direction,
            position: 0,
            name: "(invalid)".into(),
            action: Action::Deny,
            subjects: Vec::new(),
            peers: None,
            services: Vec::new(),
            ports: vec![(Ports::Any, None)],
            requests: Vec::new(),
        }
    }

    pub(super) fn read(
        rule: &Value,
        home: &Name,
        direction: Direction,
        position: usize,
    ) -> Checked<Self> {
        #[derive(Deserialize)]
        enum Written {
            Allow,
            Drop,
            Reject,
            Pass,
        }
        let peers_field = direction.peers_field();
        let mut known = vec![
            "action",
            "appliedTo",
            peers_field,
            "ports",
            "protocols",
            "l7Protocols",
        ];
        known.extend(["name", "enableLogging", "logLabel"]);
        known.extend((direction == Direction::Egress).then_some("toServices"));
        field::only(rule, &known)?;
        let action = match field::required(rule, "action")? {
            Written::Allow => Action::Allow,
            Written::Drop => Action::Deny,
            Written::Reject => Action::Reject,
            Written::Pass => Action::Pass,
        };
        let peers = field::each(rule, peers_field, |_, it| peer::read(it, home, PEER_FIELDS))?;
        let services = field::each(rule, "toServices", |_, it| Reference::read(it, home))?;
        let mut ports = field::each(rule, "ports", |_, it| port(it))?;
        ports.extend(field::each(rule, "protocols", |_, it| protocol(it))?.concat());
        let requests = field::each(rule, "l7Protocols", |_, it| request(it))?;
        ensure(
            services.is_empty() || peers.is_empty() && ports.is_empty() && requests.is_empty(),
            "toServices",
            "it cannot share a rule with `to`, `ports`, `protocols` or `l7Protocols`",
        )?;
        let is_tcp = |(ports, _): &(Ports, _)| match ports {
            Ports::Range { protocol, .. } => *protocol == Protocol::TCP,
            Ports::Named { protocol, .. } => *protocol == Some(Protocol::TCP),
            Ports::Any => false,
        };
        ensure(
            requests.is_empty() || action == Action::Allow && ports.iter().all(is_tcp),
            "l7Protocols",
            "only a rule that allows TCP may have this field",
        )?;
        if ports.is_empty() {
            ports.push((Ports::Any, None));
        }
        let name = match clip(field::or_default(rule, "name")?).as_str() {
            "" => format_compact!("{direction}[{position}]"),
            name => format_compact!("{direction}[{position}] {name}"),
        };
        Ok(Self {
            direction,
            position,
            name,
            action,
            subjects: subjects(rule, home)?,
            peers: (!peers.is_empty()).then(|| peers.concat()),
            services,
            ports,
            requests,
        })
    }
}

/// The `appliedTo` of a policy or a rule.
pub(super) fn subjects(parent: &Value, home: &Name) -> Checked<Vec<Peer>> {
    let fields = peer::subject_fields(home);
    field::each(parent, "appliedTo", |_, it| peer::read(it, home, fields)).map(|it| it.concat())
}

fn port(entry: &Value) -> Checked<(Ports, Option<&'static str>)> {
    let (mut rest, mut unchecked) = (entry.clone(), None);
    for key in ["sourceEndPort", "sourcePort"] {
        if field::optional::<PortNumber>(entry, key)?.is_some() {
            (rest[key], unchecked) = (Value::Null, Some(key));
        }
    }
    Ok((field::read::<PortEntry>(&rest)?.0, unchecked))
}

fn protocol(entry: &Value) -> Checked<Vec<(Ports, Option<&'static str>)>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        icmp: Option<Icmp>,
        igmp: Option<Igmp>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Icmp {
        icmp_type: Option<u8>,
        icmp_code: Option<u8>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Igmp {
        igmp_type: Option<u8>,
        group_address: Option<Name>,
    }
    let Entry { icmp, igmp } = field::read(entry)?;
    ensure(icmp.is_some() || igmp.is_some(), "", "set `icmp` or `igmp`")?;
    let mut ports = Vec::new();
    if let Some(icmp) = icmp {
        // Antrea matches the same type in both IP versions.
        ports.extend([Protocol::ICMP, Protocol::ICMPV6].map(|protocol| {
            let typed = icmp
                .icmp_type
                .map(|it| Port::new(protocol, it.into()).into());
            let unchecked = icmp.icmp_code.map(|_| "icmpCode");
            (typed.unwrap_or(Ports::all(protocol)), unchecked)
        }));
    }
    if let Some(igmp) = igmp {
        let group = igmp.group_address.map(|_| "groupAddress");
        ports.push((
            Ports::all(IGMP),
            igmp.igmp_type.map(|_| "igmpType").or(group),
        ));
    }
    Ok(ports)
}

fn request(entry: &Value) -> Checked<RequestMatch> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        http: Option<Http>,
        tls: Option<Tls>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Http {
        method: Name,
        host: Name,
        path: Name,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Tls {
        sni: Name,
    }
    let tests = match field::read(entry)? {
        Entry {
            http: Some(it),
            tls: None,
        } => vec![
            (Field::Method, it.method),
            (Field::Host, it.host),
            (Field::Path, it.path),
        ],
        Entry {
            http: None,
            tls: Some(it),
        } => vec![(Field::ServerName, it.sni)],
        _ => return Err(FieldError::at("", "set either `http` or `tls`")),
    };
    // An entry without fields still requires its protocol, so it tests that the first is present.
    let is_bare = tests.iter().all(|(_, text)| text.is_empty());
    let mut requests = RequestMatch::default();
    for (at, (field, text)) in tests.into_iter().enumerate() {
        if !text.is_empty() || is_bare && at == 0 {
            requests = requests.with(field, vec![pattern(&text)?]);
        }
    }
    Ok(requests)
}

/// Exact text, perhaps with a `*` at either end or both.
fn pattern(text: &str) -> Checked<Pattern> {
    match text.strip_prefix('*').and_then(|it| it.strip_suffix('*')) {
        Some(inner) => Pattern::regex(&format!(".*{}.*", Pattern::escape(inner)))
            .map_err(|why| FieldError::at("", why)),
        None if text.is_empty() => Ok(Pattern::any()),
        None => Ok(Pattern::wildcard(text)),
    }
}
