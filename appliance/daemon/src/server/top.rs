//! Finds the busiest paths by reading the flow tables twice.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use picket_control::reports::{Connection, Filter, RuleHits, Talker, Top};
use picket_engine::Record;
use picket_policy::Citation;

use super::context::CommandContext;
use super::response::{CommandError, Response};

const MAX_SECONDS: u64 = 60;

/// Bytes and packets.
fn carried(flow: &Record) -> [u64; 2] {
    let [out, back] = flow.bytes();
    [out.saturating_add(back), flow.packets().into()]
}

struct Path {
    example: Record,
    flows: u64,
    carried: [u64; 2],
}

impl CommandContext<'_, '_> {
    pub(super) fn top(
        &self,
        filter: &Filter,
        seconds: u64,
        limit: usize,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        if !(1..=MAX_SECONDS).contains(&seconds) {
            let message = format!("measure for 1 to {MAX_SECONDS} seconds");
            return Err(CommandError::Refused(message));
        }
        let hasher = RandomState::new();
        let id = |flow: &Record| {
            let ends = (flow.source(), flow.destination(), flow.port(), flow.sides());
            hasher.hash_one((ends, flow.vlans().collect::<Vec<_>>()))
        };
        let (began, mut before) = (Instant::now(), HashMap::new());
        self.each_match(filter, |flow| {
            before.insert(id(flow), carried(flow));
            Ok(())
        })?;
        response.pause(Duration::from_secs(seconds).saturating_sub(began.elapsed()))?;

        let (interval, mut paths) = (began.elapsed(), HashMap::new());
        self.each_match(filter, |flow| {
            let now = carried(flow);
            // Counts that have fallen are those of a new connection on the same ports.
            let then = before.get(&id(flow)).filter(|then| then[0] <= now[0]);
            let then = then.copied().unwrap_or_default();
            if now[0] > then[0] {
                let key = (
                    flow.source().ip(),
                    flow.destination(),
                    flow.port(),
                    flow.sides(),
                );
                let path = paths.entry(key).or_insert(Path {
                    example: *flow,
                    flows: 0,
                    carried: [0, 0],
                });
                path.flows += 1;
                for (at, sum) in path.carried.iter_mut().enumerate() {
                    *sum = sum.saturating_add(now[at].saturating_sub(then[at]));
                }
            }
            Ok(())
        })?;

        let mut paths: Vec<_> = paths.values().collect();
        paths.sort_unstable_by_key(|path| Reverse(path.carried));
        let talkers = paths.iter().map(|path| self.talker(path, interval));
        let mut rules = Vec::from_iter(self.state.policy.hits());
        rules.sort_by_key(|(_, hits)| Reverse(*hits));
        let rules = (rules.into_iter()).map(|(rule, hits)| RuleHits { rule, hits });
        response.item(&Top {
            paths: talkers.take(limit).collect(),
            rules: rules.take(limit).collect(),
        })
    }

    fn talker(&self, path: &Path, interval: Duration) -> Talker {
        let snapshot = self.state.policy.snapshot();
        let mut connection = Connection::of_flow(&path.example, &snapshot);
        let rule = path.example.reevaluate(&snapshot).rule;
        connection.source.port = None;
        let rate = |count: u64| (count as f64 / interval.as_secs_f64()).round() as u64;
        Talker {
            connection,
            rule: rule.map(|id| Citation::of(&snapshot, id)),
            flows: path.flows,
            bytes_per_second: rate(path.carried[0]),
            packets_per_second: rate(path.carried[1]),
        }
    }
}
