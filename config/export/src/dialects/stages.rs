//! The egress and ingress stages in which one network plugin judges a cluster's pods.

use compact_str::format_compact;
use picket_model::{Action, Document, End, Name, Ports, Selector};

use super::writer::{self, RuleWriter, Traffic, anyone};
use crate::objects::{Direction, Key};
use crate::world::{ClusterState, World};

/// A tier of both stages.
#[derive(Clone, Debug, PartialEq)]
pub struct Tier {
    pub name: Name,
    /// Lower is tried first. Equal priorities go by name.
    pub priority: f64,
}

impl Direction {
    pub fn traffic(self, subject: &Selector, peers: Vec<Selector>, ports: Vec<Ports>) -> Traffic {
        self.between(vec![subject.clone()], peers, ports)
    }

    pub fn between(
        self,
        subjects: Vec<Selector>,
        peers: Vec<Selector>,
        ports: Vec<Ports>,
    ) -> Traffic {
        let (from, to) = match self {
            Self::Egress => (subjects, peers),
            Self::Ingress => (peers, subjects),
        };
        Traffic { from, to, ports }
    }
}

pub struct Stages<'a> {
    pub world: &'a World<'a>,
    pub cluster: &'a ClusterState<'a>,
    egress: Name,
    ingress: Name,
}

impl<'a> Stages<'a> {
    /// `plugin` tells them apart from the stages of the cluster's other plugins, if it has any.
    pub fn new(world: &'a World<'a>, cluster: &'a ClusterState<'a>, plugin: Option<&str>) -> Self {
        let name = |direction: Direction| match plugin {
            Some(plugin) => format_compact!("{}/{plugin}-{direction}", cluster.name()),
            None => format_compact!("{}/{direction}", cluster.name()),
        };
        Self {
            world,
            cluster,
            egress: name(Direction::Egress),
            ingress: name(Direction::Ingress),
        }
    }

    /// Within a tier, rules are tried in the order in which they are written.
    pub fn writer<'w>(
        &'w self,
        direction: Direction,
        tier: &'w str,
        origin: &'w Name,
    ) -> RuleWriter<'w> {
        let stage = match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        };
        RuleWriter {
            stage,
            tier,
            origin,
        }
    }

    /// Writes the rule `name`, which takes the place of a policy that cannot be exported.
    pub fn deny_all(
        &self,
        key: &Key,
        subjects: Vec<Selector>,
        direction: Direction,
        tier: &str,
        name: &str,
        out: &mut Document,
    ) {
        let traffic = direction.between(subjects, anyone(), vec![Ports::Any]);
        let origin = self.cluster.origin(key);
        (self.writer(direction, tier, &origin)).rule(out, name, Action::Deny, traffic);
    }

    /// Declares both stages. `tiers` must have different names.
    pub fn declare(&self, mut tiers: Vec<Tier>, out: &mut Document) {
        tiers.sort_by(|a, b| a.priority.total_cmp(&b.priority).then(a.name.cmp(&b.name)));
        let tiers: Vec<&str> = tiers.iter().map(|tier| tier.name.as_str()).collect();
        let (view, egress) = (Some(self.cluster.name()), out.stages.len());
        writer::declare(out, &self.egress, End::Source, view, &tiers);
        writer::declare(out, &self.ingress, End::Destination, view, &tiers);
        // Without Services the key has no effect, and leaving it out keeps the file at version 1.
        out.stages[egress].sees_dialled = !out.services.is_empty();
    }
}
