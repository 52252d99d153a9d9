//! Writes NetworkPolicies for the ingress of each namespace and workload.
//!
//! The box sees nothing of the traffic inside a cluster, so these must not touch it. Each selects
//! its pods with the cluster label, which no real pod has. A network plugin therefore applies them
//! to nothing, and they act only at the border.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use picket_model::{Action, Cidr, Endpoint, Kind, Labels, Port, Selector};
use picket_policy::reference;

use super::inventory::Inventory;
use super::labels::PodSelector;
use super::needs::{Need, is_ingress};
use super::quote::{comment, string};
use super::suggestion::{LeftOut, Options};
use crate::row::{Party, PartyKind};

const CLUSTER_LABEL: &str = "picket.internal/cluster";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// A cluster and a namespace.
type Place<'a> = (&'a str, &'a str);

/// For each namespace, the labels of its workloads and pods as its cluster lists them.
type Listings<'a> = BTreeMap<Place<'a>, BTreeMap<Party, Vec<&'a Labels>>>;

pub fn write<'a>(
    needs: &'a [Need<'a>],
    inventory: &'a Inventory<'a>,
    options: &Options,
    left_out: &mut Vec<LeftOut>,
) -> String {
    let mut writer = Writer {
        inventory,
        listings: listings(needs, inventory),
        names: HashSet::new(),
        notes: BTreeSet::new(),
        text: String::new(),
    };
    // For each subject, the ports that each source uses.
    let mut subjects = BTreeMap::<(Place, Party), BTreeMap<&Party, BTreeSet<Port>>>::new();
    for need in needs {
        let seen = &need.seen;
        let targets = targets(need, inventory);
        let objection = match seen.destination.kind {
            PartyKind::Node | PartyKind::Address => Some("no NetworkPolicy protects a host"),
            _ if !seen.port.protocol.has_ports() => {
                Some("a NetworkPolicy cannot name the protocol")
            }
            _ if need.is_inspected => Some("a NetworkPolicy would lift the rules on its requests"),
            _ => targets.is_empty().then_some("the Service has no pods now"),
        };
        match objection {
            Some(why) => left_out.push(seen.left_out(why)),
            None => targets.into_iter().for_each(|(subject, port)| {
                (subjects
                    .entry(subject)
                    .or_default()
                    .entry(seen.source)
                    .or_default())
                .insert(port);
            }),
        }
    }
    let is_wanted = |place: &Place| options.cluster.as_ref().is_none_or(|it| it == place.0);
    for place in Vec::from_iter(writer.listings.keys().copied().filter(is_wanted)) {
        writer.close(place);
        for ((_, party), sources) in subjects.iter().filter(|((at, _), _)| *at == place) {
            writer.open(place, party, sources);
        }
    }
    String::from_iter(writer.notes.iter().map(|note| comment(note))) + &writer.text
}

fn is_pods(party: &Party) -> bool {
    matches!(party.kind, PartyKind::Workload | PartyKind::Pod)
}

fn place_of(party: &Party) -> Place<'_> {
    (&party.cluster, &party.namespace)
}

fn listings<'a>(needs: &'a [Need<'a>], inventory: &'a Inventory<'a>) -> Listings<'a> {
    let mut listings = Listings::new();
    for (party, pods) in inventory.examples.iter().filter(|(it, _)| is_pods(it)) {
        for it in pods.iter().flat_map(|pod| pod.identities()) {
            let parties = listings.entry((it.listed_in, it.namespace)).or_default();
            parties.entry(party.clone()).or_default().push(it.labels);
        }
    }
    for Need { seen, .. } in needs {
        for (party, labels) in [seen.source, seen.destination]
            .into_iter()
            .zip(&seen.context.labels)
        {
            if is_pods(party) {
                let parties = listings.entry(place_of(party)).or_default();
                parties.entry(party.clone()).or_insert(vec![labels]);
            }
        }
    }
    listings
}

/// The pods that take a need's connections, in each cluster that lists them, with their ports.
fn targets<'a>(
    need: &'a Need<'a>,
    inventory: &'a Inventory<'a>,
) -> Vec<((Place<'a>, Party), Port)> {
    let (party, port) = (need.seen.destination, need.seen.port);
    let direct = inventory.pods(party).iter().map(|pod| (*pod, port));
    let pods = direct.chain(need.backends.iter().copied());
    let listed = pods
        .filter(|(pod, _)| pod.kind == Kind::Pod)
        .flat_map(|(pod, port)| {
            let places = pod.identities().map(|it| (it.listed_in, it.namespace));
            places.map(move |place| ((place, Party::of_endpoint(pod)), port))
        });
    let recorded = is_pods(party).then(|| ((place_of(party), party.clone()), port));
    listed.chain(recorded).collect()
}

struct Writer<'a> {
    inventory: &'a Inventory<'a>,
    listings: Listings<'a>,
    names: HashSet<(Place<'a>, String)>,
    notes: BTreeSet<String>,
    text: String,
}

impl<'a> Writer<'a> {
    /// Isolates a namespace. Where its pods accept the whole cluster now, the policies say so, so
    /// that `picket explain` still answers rightly for connections inside the cluster.
    fn close(&mut self, place: Place<'a>) {
        let parties = Vec::from_iter(self.listings[&place].keys().cloned());
        let (open, isolated): (Vec<_>, Vec<_>) = parties
            .iter()
            .partition(|party| self.accepts_its_cluster(place.0, party));
        let everyone = PodSelector::default();
        let neighbours = selector_yaml(place.0, &everyone, 4);
        let inside =
            format!("  - from:\n    - namespaceSelector: {{}}\n      podSelector:\n{neighbours}");
        self.policy(
            place,
            "default",
            &everyone,
            if isolated.is_empty() { &inside } else { "" },
        );
        for party in open.into_iter().filter(|_| !isolated.is_empty()) {
            let (pods, others) = self.selector(place, party);
            if others.iter().all(|other| !isolated.contains(&other)) {
                self.policy(place, &format!("{}-inside", party.name), &pods, &inside);
            }
        }
    }

    fn accepts_its_cluster(&self, cluster: &str, party: &Party) -> bool {
        let (snapshot, policy) = (self.inventory.snapshot, self.inventory.snapshot.policy());
        // A pod that the cluster has offloaded is across the border, yet counts as its own.
        let is_away = |pod: &&Endpoint| pod.aliases.iter().any(|it| it.listed_in == cluster);
        if self.inventory.examples.values().flatten().any(is_away) {
            return false;
        }
        let pods = self.inventory.locations(party);
        let mut stages = policy.stages().iter().filter(|it| {
            let name = it.name.strip_prefix(cluster).unwrap_or_default();
            name.starts_with('/') && is_ingress(it)
        });
        !stages.any(|stage| {
            let selects = |it: &Selector| {
                pods.iter()
                    .any(|pod| reference::selects(snapshot, stage, it, pod))
            };
            let isolations = policy.isolations().filter(|it| it.stage == stage.name);
            let denials =
                (policy.rules()).filter(|it| it.action != Action::Allow && it.stage == stage.name);
            (isolations
                .flat_map(|it| &it.subjects)
                .chain(denials.flat_map(|it| &it.to)))
            .any(selects)
        })
    }

    fn open(
        &mut self,
        place: Place<'a>,
        party: &Party,
        sources: &BTreeMap<&'a Party, BTreeSet<Port>>,
    ) {
        let mut rules = BTreeMap::<_, BTreeSet<String>>::new();
        for (source, ports) in sources {
            rules
                .entry(ports)
                .or_default()
                .extend(self.peers(source, place.0));
        }
        let mut ingress = String::new();
        // A rule without peers would allow everyone.
        for (ports, peers) in rules.into_iter().filter(|(_, peers)| !peers.is_empty()) {
            ingress += &format!("  - from:\n{}    ports:\n", String::from_iter(peers));
            for port in ports {
                let protocol = port.protocol.to_string().to_uppercase();
                let _ = writeln!(
                    ingress,
                    "    - {{protocol: {protocol}, port: {}}}",
                    port.number
                );
            }
        }
        let pods = self.noted_selector(place, party);
        self.policy(place, &party.name, &pods, &ingress);
    }

    /// The entries of `from` that stand for `source` in a policy of `cluster`.
    fn peers(&mut self, source: &'a Party, cluster: &str) -> Vec<String> {
        let (inventory, snapshot) = (self.inventory, self.inventory.snapshot);
        let hosts = match source.kind {
            PartyKind::Node => {
                let nodes = inventory.nodes(&source.cluster);
                nodes
                    .flat_map(|node| inventory.addresses_of(node))
                    .collect()
            }
            PartyKind::Address => inventory.locations(source),
            _ if is_pods(source) => {
                let pods = self.noted_selector(place_of(source), source);
                return vec![format!(
                    "    - namespaceSelector:\n        matchLabels:\n          \
                     {NAMESPACE_LABEL}: {}\n      podSelector:\n{}",
                    string(&source.namespace),
                    selector_yaml(&source.cluster, &pods, 4),
                )];
            }
            _ => Vec::new(),
        };
        let viewer = snapshot.cluster_id(cluster);
        let seen = hosts
            .iter()
            .filter_map(|host| Some(snapshot.seen_by(viewer?, host)));
        let block = |address: std::net::IpAddr| {
            let length = Cidr::from(address).prefix_len();
            format!("    - ipBlock: {{cidr: \"{address}/{length}\"}}\n")
        };
        seen.map(block).collect()
    }

    /// A selector for `party`, and the other parties that it cannot help selecting.
    fn selector(&self, place: Place<'a>, party: &Party) -> (PodSelector<'a>, Vec<Party>) {
        let parties = &self.listings[&place];
        let own = parties.get(party).map_or(&[][..], Vec::as_slice);
        let (mut selector, mut others) = (PodSelector::of(own), Vec::new());
        for (other, pods) in parties.iter().filter(|(other, _)| *other != party) {
            if !pods.iter().all(|labels| selector.exclude(labels, own)) {
                others.push(other.clone());
            }
        }
        (selector, others)
    }

    fn noted_selector(&mut self, place: Place<'a>, party: &Party) -> PodSelector<'a> {
        let (selector, others) = self.selector(place, party);
        let note = |other| format!("No label tells {party} from {other}, so its rules cover both.");
        self.notes.extend(others.first().map(note));
        selector
    }

    fn policy(&mut self, place: Place<'a>, title: &str, pods: &PodSelector, ingress: &str) {
        let title = format!("picket-{}-{title}", place.0).to_lowercase();
        let words = title.split(|c: char| !c.is_ascii_alphanumeric());
        let mut name = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
        name.truncate(name.len().min(200));
        let name = name.trim_end_matches('-');
        let mut names = std::iter::once(name.into()).chain((2..).map(|n| format!("{name}-{n}")));
        let name = names.find(|name: &String| self.names.insert((place, name.clone())));
        let _ = write!(
            self.text,
            "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata:\n  name: {}\n  \
             namespace: {}\n  labels:\n    app.kubernetes.io/managed-by: picket\nspec:\n  \
             podSelector:\n{}  policyTypes: [Ingress]\n{}{ingress}",
            name.unwrap_or_default(),
            string(place.1),
            selector_yaml(place.0, pods, 2),
            if ingress.is_empty() {
                ""
            } else {
                "  ingress:\n"
            },
        );
    }
}

/// The body of a `podSelector`, indented by `depth` levels.
fn selector_yaml(cluster: &str, pods: &PodSelector, depth: usize) -> String {
    let mut lines = vec![
        "matchLabels:".into(),
        format!("  {CLUSTER_LABEL}: {}", string(cluster)),
    ];
    let labels = pods.labels.iter();
    lines.extend(labels.map(|(key, value)| format!("  {}: {}", string(key), string(value))));
    lines.extend((!pods.absent.is_empty()).then(|| "matchExpressions:".into()));
    let absent = pods.absent.iter();
    lines.extend(absent.map(|key| format!("- {{key: {}, operator: DoesNotExist}}", string(key))));
    let indent = "  ".repeat(depth);
    lines
        .iter()
        .map(|line| format!("{indent}{line}\n"))
        .collect()
}
