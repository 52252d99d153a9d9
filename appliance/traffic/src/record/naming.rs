//! Turns the addresses and rule ids of a tally into the names of a row.

use std::mem;
use std::sync::Arc;

use hashbrown::HashMap;
use picket_engine::{DropReason, Ends, Verdict};
use picket_model::{Action, Labels, Name, ServiceKind};
use picket_policy::{AddressKind, Citation, Connection, Location, Snapshot};

use crate::count::{Source, Subject};
use crate::row::{Context, Outcome, Party, PartyKind, RowKey};

/// How many connections each of the two generations of [`Namer`] remembers.
const REMEMBERED: usize = 8192;
/// Labels that are longer than this together are not kept.
const MAX_LABEL_BYTES: usize = 2048;

type Remembered = HashMap<(Ends, Option<DropReason>), Arc<RowKey>>;

/// Remembers the rows of recent connections. A flow's last bytes are counted some seconds after
/// they crossed, and by then its pod or its rule may be gone.
#[derive(Default)]
pub struct Namer {
    newer: Remembered,
    older: Remembered,
}

pub fn locate(ends: Ends, snapshot: &Snapshot) -> Connection {
    let (addresses, sides) = (ends.addresses(), ends.sides());
    Connection {
        source: snapshot.locate(addresses[0], sides[0]),
        destination: snapshot.locate(addresses[1], sides[1]),
        port: ends.port(),
    }
}

impl Namer {
    /// `connection` is where `snapshot` locates the subject's ends.
    pub fn key(
        &self,
        subject: &Subject,
        connection: &Connection,
        snapshot: &Snapshot,
        is_auditing: bool,
    ) -> RowKey {
        let tokens = subject.tokens().unwrap_or_default();
        let ends = [&connection.source, &connection.destination];
        let is_same = [0, 1].map(|end| tokens[end] == 0 || tokens[end] == ends[end].token());
        let mut key = RowKey {
            source: party(ends[0], is_same[0], snapshot),
            destination: party(ends[1], is_same[1], snapshot),
            port: connection.port,
            verdict: match (subject.source, subject.reason) {
                (Source::Denied, _) => Outcome::Denied,
                (_, Some(_)) => Outcome::Audited,
                (_, None) => Outcome::Allowed,
            },
            reason: subject.reason.map(|reason| reason.as_str().into()),
            rule: subject.rule().map(|id| Citation::of(snapshot, id)),
        };
        let service = snapshot.service_for(connection);
        if let Some(service) = service.filter(|it| it.kind == ServiceKind::Service) {
            key.destination = Party::of_service(service);
        }
        if subject.tokens().is_none() {
            return key;
        }
        // Policy has the last word only on what policy decided.
        let is_by_policy = matches!(
            subject.reason,
            None | Some(DropReason::Policy | DropReason::UnknownPod | DropReason::NoBackends)
        );
        if is_by_policy && is_same == [true; 2] && !ends.iter().any(|end| end.is_elsewhere()) {
            let decision = snapshot.judge(ends[0], ends[1], connection.port, |_| {});
            let result = picket_engine::FrameResult::of(decision);
            let verdict = match result.verdict {
                Verdict::Forward(_) => Some((Outcome::Allowed, None)),
                denial => is_auditing.then(|| (Outcome::Audited, Some(denial.reason().into()))),
            };
            if let Some(verdict) = verdict {
                (key.verdict, key.reason) = verdict;
                key.rule = result.rule.map(|id| Citation::of(snapshot, id));
                return key;
            }
        }
        let connection = (subject.ends, subject.reason);
        let known = self.newer.get(&connection).or(self.older.get(&connection));
        known.map_or(key, |known| RowKey::clone(known))
    }

    pub fn remember(&mut self, subject: &Subject, key: Arc<RowKey>) {
        if subject.source == Source::Denied || key.repeats_connections() {
            return;
        }
        if self.newer.len() == REMEMBERED {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert((subject.ends, subject.reason), key);
    }
}

fn party(location: &Location, is_same: bool, snapshot: &Snapshot) -> Party {
    // A forged source must not count against the workload that has the address.
    let is_known = is_same && !location.is_elsewhere();
    if is_known {
        let endpoint = snapshot.endpoint(location).map(Party::of_endpoint);
        if let Some(party) = endpoint.or_else(|| snapshot.service(location).map(Party::of_service))
        {
            return party;
        }
    }
    let cluster = location.cluster().filter(|_| !location.is_elsewhere());
    Party {
        cluster: cluster.map_or_else(Name::default, |id| snapshot.cluster_name(id).clone()),
        namespace: Name::default(),
        name: location.address().to_string().into(),
        kind: match location.kind() {
            AddressKind::Network | AddressKind::Outside if is_known => PartyKind::Address,
            _ => PartyKind::Unknown,
        },
    }
}

/// Empty for a denied row, and where `connection` is no longer between the parties of `key`.
pub fn context(key: &RowKey, connection: &Connection, snapshot: &Snapshot) -> Context {
    let mut context = Context::default();
    let ends = [&connection.source, &connection.destination];
    if key.verdict == Outcome::Denied {
        return context;
    }
    for (at, party) in [&key.source, &key.destination].into_iter().enumerate() {
        if matches!(party.kind, PartyKind::Workload | PartyKind::Pod) {
            let pod = snapshot.endpoint(ends[at]);
            let Some(pod) = pod.filter(|pod| Party::of_endpoint(pod) == *party) else {
                return Context::default();
            };
            let labels = Party::identity(pod).labels;
            if label_bytes(labels) <= MAX_LABEL_BYTES {
                context.labels[at] = labels.clone();
            }
        }
    }
    snapshot.judge(ends[0], ends[1], connection.port, |id| {
        let rule = Citation::of(snapshot, id);
        if rule.action == Action::Allow && rule.origin.is_some() {
            context.grants.push(rule);
        }
    });
    context
}

pub fn label_bytes(labels: &Labels) -> usize {
    let sizes = labels.pairs().map(|(key, value)| key.len() + value.len());
    sizes.sum::<usize>() + labels.len() * 2 * size_of::<Name>()
}
