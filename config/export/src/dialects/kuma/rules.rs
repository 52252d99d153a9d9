//! Writes a mesh's stage.
//!
//! The tier `permissions` judges each port by its first inbound. Where other inbounds share the
//! port and obey other policies, all must allow, so the earlier tier `shared-ports` denies whatever
//! those would not allow.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::format_compact;
use hashbrown::{HashMap, HashSet};
use picket_model::{Action, Document, End, Name, Port, Ports, Protocol, Selector};

use super::attach::{Policies, Policy};
use super::proxy::Proxy;
use crate::dialects::writer::{RuleWriter, Traffic, declare};
use crate::notice::NoticeKind;
use crate::objects::kuma::labels::{ANY, PROXY_TYPE, SERVICE};
use crate::objects::kuma::permission::{
    Form, FromAction, FromEntry, Lists, Match, PatternType, TargetRef,
};
use crate::world::{World, insert_sorted};

const SHARED_PORTS: &str = "shared-ports";
const PERMISSIONS: &str = "permissions";

/// One entry of a policy. The first that matches the client decides.
struct Step {
    name: Name,
    action: Action,
    clients: Vec<Selector>,
}

pub fn lower(
    world: &World<'_>,
    mesh: &Name,
    proxies: &[Proxy<'_>],
    policies: &Policies<'_>,
    out: &mut Document,
) {
    let stage = &format_compact!("kuma/{mesh}/permissions");
    declare(
        out,
        stage,
        End::Destination,
        None,
        &[SHARED_PORTS, PERMISSIONS],
    );
    let mut clients = Clients::new(mesh, world.config.strict);
    let origins: Vec<Name> = policies
        .all
        .iter()
        .map(|p| p.cluster.origin(&p.entry.key))
        .collect();
    let steps = policies
        .all
        .iter()
        .zip(&origins)
        .map(|(policy, origin)| clients.steps(policy, origin, out));
    let writer = Writer {
        stage,
        origin: &format_compact!("Kuma mesh {mesh}"),
        steps: steps.collect(),
        ids: policies.all.iter().map(id).collect(),
        origins,
        policies,
    };
    let (mut used, mut shared) = (BTreeSet::new(), BTreeSet::new());
    for proxy in proxies {
        clients.tag(proxy, out);
        writer.attach(proxy, &mut used, &mut shared, out);
    }
    for governing in &shared {
        writer.shared_port(governing, out);
    }
    let governs = |at: &usize| used.contains(at) || shared.iter().any(|it| it.contains(at));
    for idle in (0..writer.origins.len()).filter(|at| !governs(at)) {
        let message = "it governs no inbound: it picks none, or another permission hides it";
        NoticeKind::NoEffect.report(out, &writer.origins[idle], message);
    }
    let used: Vec<usize> = used.into_iter().collect();
    for (at, step) in writer.in_order(&used) {
        let traffic = towards(&writer.ids[at], step.clients.clone());
        writer.rules_of(PERMISSIONS, &writer.origins[at]).rule(
            out,
            step.name.clone(),
            step.action,
            traffic,
        );
    }

    let (rules_of, member) = (
        writer.rules_of(PERMISSIONS, writer.origin),
        clients.having([]),
    );
    for cluster in world
        .clusters
        .iter()
        .filter(|cluster| cluster.config.kuma_allow_non_tcp)
    {
        let listed_in = Some(cluster.name().clone());
        let (from, to) = (
            vec![member.clone()],
            vec![Selector {
                listed_in,
                ..member.clone()
            }],
        );
        let others = [
            Protocol::UDP,
            Protocol::SCTP,
            Protocol::ICMP,
            Protocol::ICMPV6,
        ];
        let ports = others.map(Ports::all).into();
        rules_of.rule(
            out,
            "kuma_allow_non_tcp",
            Action::Allow,
            Traffic { from, to, ports },
        );
    }
    rules_of.isolate(out, member);
}

/// The tag of the pods that a policy governs, and the name of those ports.
fn id(policy: &Policy<'_>) -> Name {
    let key = &policy.entry.key;
    format_compact!(
        "{:?}:{}:{}:{}",
        key.kind,
        policy.cluster.name(),
        key.namespace,
        key.name
    )
}

fn tagged(tags: Vec<Name>) -> Selector {
    Selector {
        tags,
        ..Selector::default()
    }
}

fn towards(id: &Name, from: Vec<Selector>) -> Traffic {
    let (protocol, name) = (Some(Protocol::TCP), id.clone());
    Traffic {
        from,
        to: vec![tagged(vec![id.clone()])],
        ports: vec![Ports::Named { protocol, name }],
    }
}

struct Writer<'a> {
    stage: &'a Name,
    origin: &'a Name,
    policies: &'a Policies<'a>,
    // Each of these has an entry for each policy.
    origins: Vec<Name>,
    ids: Vec<Name>,
    steps: Vec<Vec<Step>>,
}

impl Writer<'_> {
    fn rules_of<'a>(&'a self, tier: &'a str, origin: &'a Name) -> RuleWriter<'a> {
        let stage = self.stage;
        RuleWriter {
            stage,
            tier,
            origin,
        }
    }

    fn shared_id(&self, governing: &[usize]) -> Name {
        let ids: Vec<&str> = governing.iter().map(|&at| self.ids[at].as_str()).collect();
        format_compact!("shared:{}", ids.join("+"))
    }

    fn attach(
        &self,
        proxy: &Proxy<'_>,
        used: &mut BTreeSet<usize>,
        shared: &mut BTreeSet<Vec<usize>>,
        out: &mut Document,
    ) {
        let mut first_on_port = BTreeMap::new();
        for inbound in &proxy.inbounds {
            let governing = self.policies.governing(proxy, inbound);
            let mut mark = |id: &Name| {
                proxy.listed.tag(out, id.clone());
                proxy
                    .listed
                    .name_port(out, id, Port::new(Protocol::TCP, inbound.port));
            };
            match first_on_port.get(&inbound.port) {
                None => {
                    governing.iter().for_each(|&at| mark(&self.ids[at]));
                    used.extend(&governing);
                    first_on_port.insert(inbound.port, governing);
                }
                Some(first) if *first == governing => {}
                Some(_) => {
                    mark(&self.shared_id(&governing));
                    shared.insert(governing);
                }
            }
        }
    }

    /// The steps of these policies, each with its policy. In the `rules` form any deny wins.
    fn in_order(&self, policies: &[usize]) -> Vec<(usize, &Step)> {
        let of_policy = |&at: &usize| self.steps[at].iter().map(move |step| (at, step));
        let mut steps: Vec<_> = policies.iter().flat_map(of_policy).collect();
        let is_unordered =
            |at: usize| matches!(self.policies.all[at].entry.spec.form, Form::Rules(..));
        steps.sort_by_key(|&(at, step)| !(is_unordered(at) && step.action == Action::Deny));
        steps
    }

    fn shared_port(&self, governing: &[usize], out: &mut Document) {
        let (id, mut allowed) = (self.shared_id(governing), Vec::new());
        let mut deny = |origin, name: &str, clients: &[Selector], allowed: &[Selector]| {
            let unless_allowed = |client: &Selector| Selector {
                except: allowed.into(),
                ..client.clone()
            };
            let traffic = towards(&id, clients.iter().map(unless_allowed).collect());
            self.rules_of(SHARED_PORTS, origin)
                .rule(out, name, Action::Deny, traffic);
        };
        for (at, step) in self.in_order(governing) {
            match step.action {
                Action::Allow => allowed.extend_from_slice(&step.clients),
                _ => deny(&self.origins[at], &step.name, &step.clients, &allowed),
            }
        }
        let name = "another inbound on this port does not allow the client";
        deny(self.origin, name, &[Selector::default()], &allowed);
    }
}

/// Turns what policies say of clients into tags. A pod gets only those that some policy mentions.
struct Clients<'a> {
    mesh: &'a Name,
    strict: bool,
    tags: HashSet<(&'a str, &'a str)>,
    exact_ids: HashSet<&'a str>,
    /// SPIFFE prefixes, by length.
    prefixes: HashMap<usize, HashSet<&'a str>>,
}

impl<'a> Clients<'a> {
    fn new(mesh: &'a Name, strict: bool) -> Self {
        Self {
            mesh,
            strict,
            tags: HashSet::new(),
            exact_ids: HashSet::new(),
            prefixes: HashMap::new(),
        }
    }

    fn member_tag(&self) -> Name {
        format_compact!("mesh:{}", self.mesh)
    }

    fn pair_tag((key, value): (&str, &str)) -> Name {
        format_compact!("kuma:{key}={value}")
    }

    fn id_tag(pattern: PatternType, value: &str) -> Name {
        format_compact!("{pattern:?}:{value}")
    }

    /// The members that present all of `pairs`.
    fn having(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Selector {
        let mut tags = vec![self.member_tag()];
        for pair in pairs {
            self.tags.insert(pair);
            insert_sorted(&mut tags, Self::pair_tag(pair));
        }
        tagged(tags)
    }

    fn tag(&self, proxy: &Proxy<'_>, out: &mut Document) {
        let mut tag = |tag| proxy.listed.tag(out, tag);
        tag(self.member_tag());
        proxy
            .presented()
            .filter(|pair| self.tags.contains(pair))
            .map(Self::pair_tag)
            .for_each(&mut tag);
        let id = proxy.spiffe_id(self.mesh);
        if self.exact_ids.contains(id.as_str()) {
            tag(Self::id_tag(PatternType::Exact, &id));
        }
        for (&length, prefixes) in &self.prefixes {
            if let Some(prefix) = id.get(..length).filter(|prefix| prefixes.contains(prefix)) {
                tag(Self::id_tag(PatternType::Prefix, prefix));
            }
        }
    }

    fn steps(&mut self, policy: &Policy<'a>, origin: &Name, out: &mut Document) -> Vec<Step> {
        match &policy.entry.spec.form {
            Form::Legacy { sources, .. } => {
                let step = |(at, tags): (usize, &'a picket_model::Labels)| Step {
                    name: format_compact!("sources[{at}]"),
                    action: Action::Allow,
                    clients: vec![self.having(tags.pairs().filter(|(_, value)| *value != ANY))],
                };
                sources.iter().enumerate().map(step).collect()
            }
            Form::From(target, entries) => {
                let targets = entries
                    .iter()
                    .map(|entry| &entry.target_ref)
                    .chain([target]);
                targets.for_each(|target| note_if_resource(target, origin, out));
                entries
                    .iter()
                    .enumerate()
                    .rev()
                    .map(|(at, entry)| self.entry_step(at, entry))
                    .collect()
            }
            Form::Rules(target, rules) => {
                note_if_resource(target, origin, out);
                let steps = |(at, lists)| self.list_steps(at, lists, origin, out);
                rules.iter().enumerate().flat_map(steps).collect()
            }
            Form::Closed => vec![Step {
                name: "(failed closed)".into(),
                action: Action::Deny,
                clients: vec![Selector::default()],
            }],
        }
    }

    fn entry_step(&mut self, at: usize, entry: &'a FromEntry) -> Step {
        let target = &entry.target_ref;
        let clients = match target.proxy_types.as_slice() {
            [] => vec![self.having(target.required_tags())],
            types => {
                let of_type = types
                    .iter()
                    .map(|proxy_type| (PROXY_TYPE, proxy_type.as_label()));
                of_type
                    .map(|tag| self.having(target.required_tags().chain([tag])))
                    .collect()
            }
        };
        let (action, remark) = match entry.default.action {
            FromAction::Allow => (Action::Allow, ""),
            FromAction::AllowWithShadowDeny => (Action::Allow, " (shadow deny)"),
            FromAction::Deny => (Action::Deny, ""),
        };
        let name = format_compact!("from[{at}]{remark}");
        Step {
            name,
            action,
            clients,
        }
    }

    fn list_steps(
        &mut self,
        rule: usize,
        lists: &'a Lists,
        origin: &Name,
        out: &mut Document,
    ) -> Vec<Step> {
        let lists = [
            ("deny", Action::Deny, &lists.deny),
            ("allow", Action::Allow, &lists.allow),
            (
                "allowWithShadowDeny",
                Action::Allow,
                &lists.allow_with_shadow_deny,
            ),
        ];
        let mut steps = Vec::new();
        for (list, action, entries) in lists {
            for (at, entry) in entries.iter().enumerate() {
                let name = format_compact!("rules[{rule}].{list}[{at}]");
                let sni_holds = (action == Action::Allow) != self.strict;
                if entry.sni.is_some() {
                    let message =
                        format!("{name}: picket cannot see `sni`, so it counts as {sni_holds}");
                    NoticeKind::Unenforceable.report(out, origin, message);
                }
                if entry.sni.is_none() || sni_holds {
                    let clients = vec![self.identified(entry)];
                    steps.push(Step {
                        name,
                        action,
                        clients,
                    });
                }
            }
        }
        steps
    }

    fn identified(&mut self, entry: &'a Match) -> Selector {
        let mut members = self.having([]);
        if let Some(pattern) = &entry.spiffe_id {
            let value = pattern.value.as_str();
            match pattern.r#type {
                PatternType::Exact => self.exact_ids.insert(value),
                PatternType::Prefix => self.prefixes.entry(value.len()).or_default().insert(value),
            };
            insert_sorted(&mut members.tags, Self::id_tag(pattern.r#type, value));
        }
        members
    }
}

/// A `namespace` suggests that a MeshService resource was meant, which the export does not read.
fn note_if_resource(target: &TargetRef, origin: &Name, out: &mut Document) {
    let service = target.required_tags().find(|(key, _)| *key == SERVICE);
    if let (Some((key, name)), Some(_)) = (service, &target.namespace) {
        let message =
            format!("`{name}` is compared with the tag `{key}`, and its `namespace` is not used");
        NoticeKind::Unresolved.report(out, origin, message);
    }
}
