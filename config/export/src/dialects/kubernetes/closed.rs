//! What replaces a cluster-scoped policy that is over a limit.

use picket_model::{Action, Document, Ports};

use crate::dialects::over_limit::closed_subject;
use crate::dialects::writer::{RuleWriter, anyone};
use crate::objects::{Direction, Key, PodQuery};
use crate::world::ClusterState;

pub const EFFECT: &str =
    "it denies all traffic of its subjects, in each direction where it has rules";

pub fn deny_all(
    cluster: &ClusterState<'_>,
    key: &Key,
    subjects: &PodQuery,
    direction: Direction,
    tier: &str,
    out: &mut Document,
) {
    let (stage, origin) = (&direction.stage(cluster), &cluster.origin(key));
    let traffic = direction.traffic(
        &closed_subject(cluster, subjects),
        anyone(),
        vec![Ports::Any],
    );
    RuleWriter {
        stage,
        tier,
        origin,
    }
    .rule(out, "(over a limit)", Action::Deny, traffic);
}
