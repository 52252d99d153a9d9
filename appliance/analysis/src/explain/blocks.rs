//! Overrides an answer with the block that drops its connection.

use picket_policy::{Block, BlockQuery, Connection, Location, Snapshot};

use super::answer::{Answer, CitedDecision, OtherFamily, Reason};
use super::resolve::family;

const BLOCKED: CitedDecision = Reason::Blocked.denial();

/// `pairs` has the source and destination in each family. The answer is for the first.
pub(super) fn apply(snapshot: &Snapshot, pairs: &[[Location; 2]], answer: &mut Answer) {
    // A block is enforced at the border, and nowhere else.
    if snapshot.blocks().is_empty() || !answer.crosses_border {
        return;
    }
    let find = |at: usize| find(snapshot, *pairs.get(at)?, answer);
    let (first, second) = (find(0), find(1));
    let other_family = pairs.get(1).map(|pair| OtherFamily {
        family: family(&pair[0]),
        decision: match (second, &answer.other_family) {
            (Some(_), _) => BLOCKED,
            (None, Some(other)) => other.decision.clone(),
            (None, None) => answer.decision(),
        },
    });
    if let Some(block) = first {
        (answer.verdict, answer.reason, answer.rule) = (BLOCKED.verdict, BLOCKED.reason, None);
        answer.block = Some(block.clone());
    }
    answer.other_family =
        other_family.filter(|it| it.decision.outcome() != answer.decision().outcome());
}

fn find<'a>(snapshot: &'a Snapshot, pair: [Location; 2], answer: &Answer) -> Option<&'a Block> {
    let [source, destination] = pair;
    let seen_by = |viewer: &Location, end: &Location| {
        (viewer.cluster()).map_or(end.address(), |viewer| snapshot.seen_by(viewer, end))
    };
    let query = BlockQuery {
        connection: Connection {
            source,
            destination,
            port: answer.port,
        },
        wire: [
            seen_by(&destination, &source),
            seen_by(&source, &destination),
        ],
        opened: None,
    };
    snapshot.find_block(snapshot.blocks(), &query)
}
