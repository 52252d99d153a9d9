//! A cluster's egress and ingress stages, which the dialects of network plugins share.

use compact_str::format_compact;
use picket_model::{Document, End, Name, Ports, Selector};

use super::dialect::Tier;
use super::writer::{self, Traffic};
use crate::objects::Direction;
use crate::world::ClusterState;

impl Direction {
    pub fn stage(self, cluster: &ClusterState<'_>) -> Name {
        format_compact!("{}/{self}", cluster.name())
    }

    pub fn traffic(self, subject: &Selector, peers: Vec<Selector>, ports: Vec<Ports>) -> Traffic {
        let (from, to) = match self {
            Self::Egress => (vec![subject.clone()], peers),
            Self::Ingress => (peers, vec![subject.clone()]),
        };
        Traffic { from, to, ports }
    }
}

/// Declares both stages of `cluster`. They get their tiers from [`set_tiers`].
pub fn declare(cluster: &ClusterState<'_>, out: &mut Document) {
    for (direction, subject) in Direction::BOTH
        .into_iter()
        .zip([End::Source, End::Destination])
    {
        writer::declare(
            out,
            &direction.stage(cluster),
            subject,
            Some(cluster.name()),
            &[],
        );
    }
    // Without Services the key has no effect, and leaving it out keeps the file at version 1.
    let egress = Direction::Egress.stage(cluster);
    for stage in out.stages.iter_mut().filter(|stage| stage.name == egress) {
        stage.sees_dialled = !out.services.is_empty();
    }
}

/// Gives both stages of `cluster` the tiers of all dialects, in order of priority.
pub fn set_tiers(cluster: &ClusterState<'_>, mut tiers: Vec<Tier>, out: &mut Document) {
    tiers.sort_by(|a, b| a.priority.total_cmp(&b.priority).then(a.name.cmp(&b.name)));
    tiers.dedup();
    let names = Direction::BOTH.map(|direction| direction.stage(cluster));
    for stage in out.stages.iter_mut().filter(|it| names.contains(&it.name)) {
        stage.tiers = tiers.iter().map(|tier| tier.name.clone()).collect();
    }
}
