//! Turns what permissions say of clients into tags. A pod gets only the tags that some permission
//! mentions.

use std::collections::BTreeMap;

use compact_str::format_compact;
use hashbrown::HashSet;
use picket_model::{Action, Document, Labels, Name, Pattern, Selector};

use super::policies::Policy;
use super::proxy::Proxy;
use crate::notice::NoticeKind;
use crate::objects::kuma::labels::{ANY, SERVICE};
use crate::objects::kuma::permission::{
    Form, FromAction, FromEntry, Lists, Match, PatternType, TargetRef,
};
use crate::world::budget::{Allowance, Metered, STEP};

/// One client entry of a permission.
pub struct ClientRule {
    pub name: Name,
    pub action: Action,
    pub clients: Selector,
    /// Whether it matches clients by their SPIFFE id.
    pub is_by_id: bool,
    pub server_name: Option<Pattern>,
}

/// The selector for the members of `mesh` that also have `tags`.
pub fn members(mesh: &str, tags: impl IntoIterator<Item = Name>) -> Selector {
    let mut tags: Vec<Name> = tags.into_iter().chain([member_tag(mesh)]).collect();
    tags.sort_unstable();
    tags.dedup();
    tagged(tags)
}

pub fn tagged(tags: Vec<Name>) -> Selector {
    Selector {
        tags,
        ..Selector::default()
    }
}

pub fn member_tag(mesh: &str) -> Name {
    format_compact!("mesh:{mesh}")
}

/// The tag of a member whose SPIFFE id could not be compared with the permissions of `author`.
/// Every `deny` by id matches it, and no `allow` by id does.
pub fn unknown_id_tag(author: &str) -> Name {
    format_compact!("id-unknown-to:{author}")
}

fn pair_tag((key, value): (&str, &str)) -> Name {
    format_compact!("kuma:{key}={value}")
}

fn id_tag(pattern: PatternType, value: &str) -> Name {
    format_compact!("{pattern:?}:{value}")
}

/// What the permissions of one cluster mention.
pub struct Mentions<'a> {
    mesh: &'a str,
    pairs: HashSet<(&'a str, &'a str)>,
    exact_ids: HashSet<&'a str>,
    /// SPIFFE prefixes, by length.
    prefixes: BTreeMap<usize, HashSet<&'a str>>,
}

impl<'a> Mentions<'a> {
    pub fn new(mesh: &'a str) -> Self {
        Self {
            mesh,
            pairs: HashSet::new(),
            exact_ids: HashSet::new(),
            prefixes: BTreeMap::new(),
        }
    }

    pub fn has_ids(&self) -> bool {
        !(self.exact_ids.is_empty() && self.prefixes.is_empty())
    }

    /// The tags for the mentioned pairs that `proxy` presents. Building the proxy paid for them.
    pub fn pair_tags(&self, proxy: &Proxy<'_>) -> impl Iterator<Item = Name> {
        proxy
            .presented()
            .filter(|pair| self.pairs.contains(pair))
            .map(pair_tag)
    }

    /// The tags for the mentioned patterns that match any of `ids`.
    pub fn id_tags(&self, ids: &[String], allowance: &Allowance<'_>) -> Metered<Vec<Name>> {
        let (mut tags, mut text) = (Vec::new(), 0);
        for id in ids {
            if self.exact_ids.contains(id.as_str()) {
                tags.push(id_tag(PatternType::Exact, id));
            }
            for (&length, prefixes) in self.prefixes.range(..=id.len()) {
                allowance.spend(STEP + length)?;
                if let Some(prefix) = id.get(..length).filter(|it| prefixes.contains(it)) {
                    text += length;
                    allowance.check_entry(text)?;
                    tags.push(id_tag(PatternType::Prefix, prefix));
                }
            }
        }
        Ok(tags)
    }

    /// Records what `policy` mentions, and returns its entries. The first that matches decides.
    pub fn add(&mut self, policy: &Policy<'a>, out: &mut Document) -> Vec<ClientRule> {
        let origin = &policy.origin;
        match policy.form {
            Form::Legacy { sources, .. } => {
                let rule = |(at, tags): (usize, &'a Labels)| ClientRule {
                    name: format_compact!("sources[{at}]"),
                    action: Action::Allow,
                    clients: self.presenting(tags.pairs().filter(|(_, value)| *value != ANY)),
                    is_by_id: false,
                    server_name: None,
                };
                sources.iter().enumerate().map(rule).collect()
            }
            Form::From(target, entries) => {
                report_service_resource(target, origin, out);
                let rule = |(at, entry)| self.add_from_entry(at, entry, origin, out);
                entries.iter().enumerate().rev().map(rule).collect()
            }
            Form::Rules(target, rules) => {
                report_service_resource(target, origin, out);
                let of_rule = |(at, lists)| self.add_lists(at, lists);
                rules.iter().enumerate().flat_map(of_rule).collect()
            }
            Form::Closed => vec![ClientRule {
                name: "(failed closed)".into(),
                action: Action::Deny,
                clients: Selector::default(),
                is_by_id: false,
                server_name: None,
            }],
        }
    }

    /// The members that present all of `pairs`.
    fn presenting(&mut self, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Selector {
        let pairs: Vec<_> = pairs.collect();
        self.pairs.extend(pairs.iter().copied());
        members(self.mesh, pairs.into_iter().map(pair_tag))
    }

    fn add_from_entry(
        &mut self,
        at: usize,
        entry: &'a FromEntry,
        origin: &Name,
        out: &mut Document,
    ) -> ClientRule {
        let target = &entry.target_ref;
        report_service_resource(target, origin, out);
        if !target.proxy_types.is_empty() {
            let message = format!(
                "from[{at}]: Kuma ignores `proxyTypes` here, so the entry matches every type of proxy"
            );
            NoticeKind::NoEffect.report(out, origin, message);
        }
        let (action, remark) = match entry.default.action {
            FromAction::Allow => (Action::Allow, ""),
            FromAction::AllowWithShadowDeny => (Action::Allow, " (shadow deny)"),
            FromAction::Deny => (Action::Deny, ""),
        };
        ClientRule {
            name: format_compact!("from[{at}]{remark}"),
            action,
            clients: self.presenting(target.required_tags()),
            is_by_id: false,
            server_name: None,
        }
    }

    fn add_lists(&mut self, rule: usize, lists: &'a Lists) -> Vec<ClientRule> {
        let lists = [
            ("deny", Action::Deny, &lists.deny),
            ("allow", Action::Allow, &lists.allow),
            (
                "allowWithShadowDeny",
                Action::Allow,
                &lists.allow_with_shadow_deny,
            ),
        ];
        let mut rules = Vec::new();
        for (list, action, entries) in lists {
            for (at, entry) in entries.iter().enumerate() {
                rules.push(ClientRule {
                    name: format_compact!("rules[{rule}].{list}[{at}]"),
                    action,
                    clients: self.identified(entry),
                    is_by_id: entry.spiffe_id.is_some(),
                    server_name: entry.sni.as_ref().map(|it| match it.r#type {
                        PatternType::Exact => Pattern::Exact(it.value.clone()),
                        PatternType::Prefix => Pattern::Prefix(it.value.clone()),
                    }),
                });
            }
        }
        rules
    }

    fn identified(&mut self, entry: &'a Match) -> Selector {
        let tag = entry.spiffe_id.as_ref().map(|pattern| {
            let value = pattern.value.as_str();
            match pattern.r#type {
                PatternType::Exact => self.exact_ids.insert(value),
                PatternType::Prefix => self.prefixes.entry(value.len()).or_default().insert(value),
            };
            id_tag(pattern.r#type, value)
        });
        members(self.mesh, tag)
    }
}

/// A `namespace` suggests that a MeshService resource was meant, which the export does not read.
fn report_service_resource(target: &TargetRef, origin: &Name, out: &mut Document) {
    let service = target.required_tags().find(|(key, _)| *key == SERVICE);
    if let (Some((key, name)), Some(_)) = (service, &target.namespace) {
        let message =
            format!("`{name}` is compared with the tag `{key}`, and its `namespace` is not used");
        NoticeKind::Unresolved.report(out, origin, message);
    }
}
