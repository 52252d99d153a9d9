//! Tells the traffic that a workload needs from scans, failures and ephemeral ports.

use std::collections::{BTreeMap, HashMap, HashSet};

use picket_engine::{FIRST_EPHEMERAL_PORT, Uptake};
use picket_model::{Port, Protocol};

use super::inventory::Inventory;
use super::suggestion::LeftOut;
use crate::row::{Context, Outcome, Party, PartyKind, Row, Sums};

/// A source that tries this many ports or destinations without using them is scanning.
const SCAN_PROBES: usize = 10;
/// A health check connects this often, even if it sends nothing. A scan does not.
const REGULAR_FLOWS: u64 = 100;
/// This many high ports of one destination, each with few flows, were chosen for the occasion.
const EPHEMERAL_PORTS: usize = 4;
const FEW_FLOWS: u64 = 2;

/// All that crossed between two parties on one port.
pub struct Seen<'a> {
    pub source: &'a Party,
    pub destination: &'a Party,
    pub port: Port,
    sums: Sums,
    /// Whether some of it was allowed, and not only audited.
    pub was_allowed: bool,
    /// That of its latest row.
    pub context: &'a Context,
}

impl Seen<'_> {
    pub fn left_out(&self, why: impl Into<String>) -> LeftOut {
        LeftOut {
            source: self.source.clone(),
            destination: self.destination.clone(),
            port: self.port,
            why: why.into(),
        }
    }
}

/// Returns the traffic that shows a need, and the rest.
pub fn weigh<'a>(rows: &'a [Row], inventory: &Inventory) -> (Vec<Seen<'a>>, Vec<LeftOut>) {
    let (mut crossed, mut tried) = (BTreeMap::<_, Seen>::new(), HashSet::new());
    for Row {
        key, sums, context, ..
    } in rows
    {
        let triple = (&key.source, &key.destination, key.port);
        tried.insert(triple);
        if key.verdict == Outcome::Denied || key.repeats_connections() {
            continue;
        }
        let seen = crossed.entry(triple).and_modify(|it| it.sums.add(*sums));
        let seen = seen.or_insert(Seen {
            source: &key.source,
            destination: &key.destination,
            port: key.port,
            sums: *sums,
            was_allowed: false,
            context,
        });
        seen.was_allowed |= key.verdict == Outcome::Allowed;
        if sums.last_seen == seen.sums.last_seen && !context.is_empty() {
            seen.context = context;
        }
    }

    let mut probes = HashMap::<&Party, usize>::new();
    for triple in tried {
        let is_used = crossed
            .get(&triple)
            .is_some_and(|it| it.sums.uptake == Uptake::Used);
        *probes.entry(triple.0).or_default() += usize::from(!is_used);
    }
    let is_high = |it: &Seen| {
        it.port.protocol.has_ports()
            && it.port.number >= FIRST_EPHEMERAL_PORT
            && !inventory.is_declared(it.destination, it.port)
    };
    let is_occasional = |it: &Seen| is_high(it) && it.sums.flows <= FEW_FLOWS;
    let mut high_ports = HashMap::<_, usize>::new();
    for it in crossed
        .values()
        .filter(|it| is_occasional(it) && it.sums.uptake == Uptake::Used)
    {
        *high_ports.entry((it.source, it.destination)).or_default() += 1;
    }

    let objection = |it: &Seen| {
        let is_scanner = probes[it.source] >= SCAN_PROBES;
        let high_ports = high_ports.get(&(it.source, it.destination)).unwrap_or(&0);
        // A datagram, such as a metric or a log line, may need no answer.
        let needs_answer = it.port.protocol != Protocol::UDP;
        match it.sums.uptake {
            _ if [it.source.kind, it.destination.kind].contains(&PartyKind::Unknown) => {
                Some("picket did not know whose address it was")
            }
            Uptake::Unanswered if is_high(it) && !is_scanner => Some("an ephemeral port"),
            Uptake::Unanswered if !needs_answer && it.sums.flows >= REGULAR_FLOWS => {
                is_high(it).then_some("an ephemeral port")
            }
            Uptake::Unanswered if is_scanner => Some("a scan"),
            Uptake::Unanswered if needs_answer => Some("nothing answered"),
            Uptake::Answered if is_scanner && it.sums.flows < REGULAR_FLOWS => Some("a scan"),
            _ if is_occasional(it) && *high_ports >= EPHEMERAL_PORTS => Some("an ephemeral port"),
            _ => None,
        }
    };
    let (mut kept, mut left_out) = (Vec::new(), Vec::new());
    for seen in crossed.into_values() {
        match objection(&seen) {
            Some(why) => left_out.push(seen.left_out(why)),
            None => kept.push(seen),
        }
    }
    (kept, left_out)
}
