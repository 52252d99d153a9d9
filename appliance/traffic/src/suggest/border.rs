//! Writes a `border.toml` to take the place of the one in force.
//!
//! Its denials stay, in their order. Each of its allows gives way to narrow ones for the traffic
//! that it decides, which keep its expiry and its limit. So the new file opens nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use picket_model::{Action, AllowOrDeny, BorderFile, Port, Rule, Stage};
use picket_policy::{Citation, Decider, Snapshot};
use serde_json::{Value, json};

use super::needs::Need;
use super::quote::string;
use super::suggestion::LeftOut;
use crate::row::{Party, PartyKind};

/// A list that is longer than this gets a line for each entry.
const WIDTH: usize = 90;
/// The keys that a rule starts with.
const FIRST_KEYS: [&str; 5] = ["name", "action", "from", "to", "ports"];

/// Sources, destinations and ports, all of whose combinations are allowed.
#[derive(Default)]
struct Grant {
    from: BTreeSet<Party>,
    to: BTreeSet<Party>,
    ports: BTreeSet<Port>,
}

pub fn write(
    needs: &[Need],
    snapshot: &Snapshot,
    left_out: &mut Vec<LeftOut>,
) -> Result<String, String> {
    let (policy, stage) = (
        snapshot.unresolved_policy(),
        snapshot.policy().border_stage(),
    );
    let is_open = stage.is_none_or(|it| it.default == AllowOrDeny::Allow);
    let old = Vec::from_iter(policy.rules().filter(|rule| {
        stage.is_some_and(|it| it.name == rule.stage)
            && rule.tier != Stage::INSIDE_TIER
            && rule.expires().is_none_or(|time| time > policy.now())
    }));
    let citations = old.iter().map(|rule| Citation::from(Decider::Rule(rule)));
    let positions = BTreeMap::from_iter(citations.zip(0..));
    let written = Vec::from_iter(old.iter().copied().map(as_written));

    // The needs that each old rule decides, and then those of the default.
    let mut decided = vec![Vec::new(); old.len() + 1];
    // Which rule allows a request is not known, so from here on the old rules stay whole.
    let mut whole_from = old.len();
    for need in needs {
        let mut at = Vec::from_iter(
            need.deciders
                .iter()
                .filter_map(|it| positions.get(it).copied()),
        );
        if at.is_empty() && need.is_past && !is_open {
            at.extend(written.iter().position(|rule| names(rule, need)));
        }
        if !is_nameable(need.seen.source) || !is_nameable(need.seen.destination) {
            left_out.push(need.seen.left_out("a border rule cannot spell its name"));
        } else if at.is_empty() && need.is_past && !is_open {
            left_out.push(
                need.seen
                    .left_out("the border rule that allowed it is gone"),
            );
        } else if let Some(first) = at.iter().copied().find(|&at| old[at].requests.is_some()) {
            whole_from = whole_from.min(first);
            decided[old.len()].extend(is_open.then_some(need));
        } else {
            at.extend(at.is_empty().then_some(old.len()));
            at.into_iter().for_each(|at| decided[at].push(need));
        }
    }

    let stays = |at: usize| {
        old[at].action != Action::Allow || old[at].requests.is_some() || at > whole_from
    };
    let keeping_names = (0..old.len()).filter(|&at| stays(at) || old[at].limit().is_some());
    let mut file = File {
        text: "\ndefault = \"deny\"\n".into(),
        names: keeping_names.map(|at| old[at].name.to_string()).collect(),
    };
    for (at, (rule, written)) in old.iter().zip(written).enumerate() {
        if stays(at) {
            file.add(&written);
        } else if rule.limit().is_some() {
            // A limit is shared by all that one rule allows.
            let whole = grants(&decided[at]).into_iter().reduce(Grant::union);
            whole
                .into_iter()
                .for_each(|grant| file.add(&grant.replace_in(written.clone())));
        } else {
            file.add_grants(&decided[at], &written);
        }
    }
    file.add_grants(&decided[old.len()], &json!({ "action": "allow" }));
    let loaded = BorderFile::parse("border.toml".as_ref(), &file.text);
    loaded.map_err(|error| format!("the rules would not load: {error}"))?;
    Ok(file.text)
}

/// Merges the destinations that a source uses on the same ports, then the sources that use the same.
fn grants(needs: &[&Need]) -> Vec<Grant> {
    // Nodes come and go, and a pod's traffic may leave by any of them.
    let general = |party: &Party| match party.kind {
        PartyKind::Node => Party {
            name: "nodes".into(),
            ..party.clone()
        },
        _ => party.clone(),
    };
    let mut pairs = BTreeMap::<_, BTreeSet<_>>::new();
    for Need { seen, .. } in needs {
        let pair = (general(seen.source), general(seen.destination));
        pairs.entry(pair).or_default().insert(seen.port);
    }
    let mut sources = BTreeMap::<_, BTreeSet<_>>::new();
    for ((source, destination), ports) in pairs {
        sources
            .entry((source, ports))
            .or_default()
            .insert(destination);
    }
    let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
    for ((source, ports), to) in sources {
        merged.entry((to, ports)).or_default().insert(source);
    }
    (merged
        .into_iter()
        .map(|((to, ports), from)| Grant { from, to, ports }))
    .collect()
}

impl Grant {
    fn union(mut self, other: Self) -> Self {
        self.from.extend(other.from);
        self.to.extend(other.to);
        self.ports.extend(other.ports);
        self
    }

    fn replace_in(&self, mut rule: Value) -> Value {
        rule["from"] = self.from.iter().map(selector).collect();
        rule["to"] = self.to.iter().map(selector).collect();
        rule["ports"] = json!(self.ports);
        rule
    }

    fn name(&self) -> String {
        let [from, to] = [&self.from, &self.to].map(|parties| {
            let first = parties.first().map(Party::to_string).unwrap_or_default();
            match parties.len() {
                1 => first,
                count => format!("{first} and {} more", count - 1),
            }
        });
        format!("{from} to {to}")
    }
}

fn selector(party: &Party) -> Value {
    let Party {
        cluster,
        namespace,
        name,
        ..
    } = party;
    match party.kind {
        PartyKind::Workload => json!({ "workload": party.path() }),
        PartyKind::Service => json!({ "service": format!("{cluster}/{namespace}/{name}") }),
        PartyKind::Pod => json!({ "listed_in": cluster, "namespace": namespace, "name": name }),
        PartyKind::Node => json!({ "cluster": cluster, "kind": "node" }),
        _ if cluster.is_empty() => json!(name),
        _ => json!({ "cluster": cluster, "cidr": name }),
    }
}

/// A workload or Service is written as a path, whose parts are trimmed when it is read.
fn is_nameable(party: &Party) -> bool {
    let path = party.path();
    !matches!(party.kind, PartyKind::Workload | PartyKind::Service)
        || path.split('/').count() == 4
            && path.split('/').all(|it| !it.is_empty() && it == it.trim())
}

/// Whether an allow, as written, lists both ends and the port.
fn names(rule: &Value, Need { seen, .. }: &Need) -> bool {
    let has = |key: &str, value| {
        rule[key]
            .as_array()
            .is_some_and(|list| list.contains(&value))
    };
    rule["action"] == "allow"
        && has("from", selector(seen.source))
        && has("to", selector(seen.destination))
        && has("ports", json!(seen.port))
}

/// An exported border rule, with the keys that it has in `border.toml`.
fn as_written(rule: &Rule) -> Value {
    let mut written = json!(rule);
    if let Some(table) = written.as_object_mut() {
        let terms = table.remove("border").unwrap_or_default();
        table.extend(terms.as_object().cloned().unwrap_or_default());
        table.retain(|key, _| !["origin", "stage", "tier", "services"].contains(&key.as_str()));
    }
    if rule.is_audited() {
        written["action"] = json!("deny");
    }
    ["from", "to"]
        .iter()
        .for_each(|key| join_workloads(&mut written[key]));
    let services = rule.services().iter().map(|it| json!({ "service": it }));
    if let Some(list) = written["to"].as_array_mut() {
        list.extend(services);
    }
    written
}

/// Gives each `workload` in a list of selectors its cluster and namespace back.
fn join_workloads(selectors: &mut Value) {
    let tables = selectors.as_array_mut().into_iter().flatten();
    for table in tables.filter_map(Value::as_object_mut) {
        table.retain(|_, value| !value.is_null());
        table.get_mut("except").into_iter().for_each(join_workloads);
        if table.contains_key("workload") {
            table.remove("owner");
            let parts = ["listed_in", "namespace", "workload"].map(|key| table.remove(key));
            let parts = Vec::from_iter(parts.iter().flatten().filter_map(Value::as_str));
            table.insert("workload".into(), parts.join("/").into());
        }
    }
}

struct File {
    text: String,
    names: HashSet<String>,
}

impl File {
    fn add_grants(&mut self, needs: &[&Need], template: &Value) {
        for grant in grants(needs) {
            let (mut rule, name) = (grant.replace_in(template.clone()), grant.name());
            let mut names =
                std::iter::once(name.clone()).chain((2..).map(|n| format!("{name} ({n})")));
            rule["name"] = json!(names.find(|name| self.names.insert(name.clone())));
            self.add(&rule);
        }
    }

    fn add(&mut self, rule: &Value) {
        // An export drops the selectors of unknown clusters, and a list may not be empty.
        if rule["from"] == json!([]) || rule["to"] == json!([]) {
            return;
        }
        let mut keys = Vec::from_iter(rule.as_object().into_iter().flatten());
        keys.sort_by_key(|(key, _)| {
            FIRST_KEYS
                .iter()
                .position(|it| it == key)
                .unwrap_or(usize::MAX)
        });
        self.text += "\n[[rule]]\n";
        for (key, value) in keys.into_iter().filter(|(_, value)| !value.is_null()) {
            let text = match (inline(value), value.as_array().map(Vec::as_slice)) {
                (_, Some([only])) => inline(only),
                (text, Some(list)) if text.len() > WIDTH => {
                    let lines = list.iter().map(|it| format!("    {},\n", inline(it)));
                    format!("[\n{}]", String::from_iter(lines))
                }
                (text, _) => text,
            };
            self.text += &format!("{key} = {text}\n");
        }
    }
}

/// A value as TOML on one line.
fn inline(value: &Value) -> String {
    let entry = |(key, value): (&String, &Value)| {
        let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let key = if is_bare { key.clone() } else { string(key) };
        (!value.is_null()).then(|| format!("{key} = {}", inline(value)))
    };
    match value {
        Value::String(text) => string(text),
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(inline)).join(", ")),
        Value::Object(table) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(table.iter().filter_map(entry)).join(", ")
            )
        }
        other => other.to_string(),
    }
}
