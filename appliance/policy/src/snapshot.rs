//! A compiled revision of a policy. It is immutable, so workers share it without locks.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use picket_model::{Endpoint, Isolation, Labels, Name, Overrun, Policy, Rule, Service};

use crate::blocks::BlockIndex;
use crate::border_index::BorderIndex;
use crate::changes::Changes;
use crate::locate::Locator;
use crate::meters::Meters;
use crate::namespaces::Namespaces;
use crate::numbering::Numbering;
use crate::requests::RequestIndex;
use crate::services::ServiceIndex;
use crate::tables::Tables;
use crate::{ClusterId, Decider, Location, RuleId, Side};

pub struct Snapshot {
    pub(crate) policy: Policy,
    pub(crate) unresolved: Policy,
    pub(crate) border: BorderIndex,
    pub(crate) meters: Meters,
    pub(crate) blocks: BlockIndex,
    pub(crate) generation: u32,
    pub(crate) locator: Locator,
    pub(crate) namespaces: Arc<Namespaces>,
    /// The ids of rules and isolations. Lower ids belong to the stages' defaults.
    pub(crate) rule_ids: Numbering,
    pub(crate) tables: Tables,
    /// `None` if no rule has conditions on requests.
    pub(crate) requests: Option<Arc<RequestIndex>>,
    pub(crate) services: ServiceIndex,
    pub(crate) changes: Changes,
    pub(crate) overruns: Vec<Overrun>,
}

/// The packet path. Nothing here allocates.
impl Snapshot {
    /// Locates `address` for a packet that comes from or goes to `side`.
    #[inline(always)]
    pub fn locate(&self, address: IpAddr, side: Side) -> Location {
        let mut location = Location::default();
        self.locate_into(address, side, &mut location);
        location
    }

    /// Like [`Self::locate`], but writes in place, which is faster when the result is stored.
    #[inline(always)]
    pub fn locate_into(&self, address: IpAddr, side: Side, location: &mut Location) {
        self.locator.on_side(address, side, location);
    }

    /// The memory that [`Self::locate`] reads first for `address`. The caller may prefetch it.
    #[inline(always)]
    pub fn prefetch_hint(&self, address: IpAddr) -> *const u8 {
        self.locator.endpoints.table.start(address).cast()
    }

    /// The sequence number of this snapshot. A compiler starts at 1.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// True only if every connection between these addresses has the tokens, decision and rule id
    /// that it had in `generation`, and has not been blocked since. Never true of generation 0.
    #[inline]
    pub fn unchanged_since(&self, generation: u32, one: IpAddr, other: IpAddr) -> bool {
        let last = self.changes.last(one).max(self.changes.last(other));
        (last.max(self.blocks.changed_in)..=self.generation).contains(&generation)
    }
}

/// Clusters and addresses.
impl Snapshot {
    /// The policy in force: [`Self::unresolved_policy`], as [`Policy::resolved`] leaves it.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The policy given to the compiler, with any overruns applied. Its border rules still name
    /// Services and may have expired, so this is the one to store or to compile again.
    pub fn unresolved_policy(&self) -> &Policy {
        &self.unresolved
    }

    /// The clusters that are over a limit, and whose rules are therefore held or closed.
    pub fn overruns(&self) -> &[Overrun] {
        &self.overruns
    }

    pub fn cluster_id(&self, name: &str) -> Option<ClusterId> {
        ClusterId::named(&self.policy, name)
    }

    pub fn cluster_name(&self, cluster: ClusterId) -> &Name {
        &self.policy.clusters()[cluster.index()].name
    }

    /// The first side that has `cluster` behind it.
    pub fn side_of(&self, cluster: ClusterId) -> Option<Side> {
        let sides = &self.locator.ranges.layout.sides;
        let at = sides.iter().position(|side| side.contains(cluster))?;
        u8::try_from(at).ok().map(Side)
    }

    /// Whether more than one cluster has hosts behind `side`.
    #[inline]
    pub fn is_shared(&self, side: Side) -> bool {
        self.locator.ranges.layout.is_shared(side)
    }

    /// The clusters that are behind no side. Their addresses count as spoofed on every side.
    pub fn clusters_without_side(&self) -> impl Iterator<Item = &Name> {
        let clusters = self.policy.clusters().iter().zip((0..).map(ClusterId));
        (clusters.filter(|(_, id)| self.side_of(*id).is_none())).map(|(cluster, _)| &cluster.name)
    }

    /// Locates the real address `address` within `cluster`, ignoring other clusters that use it.
    pub fn locate_in(&self, cluster: ClusterId, address: IpAddr) -> Location {
        self.locator.in_cluster(cluster, address)
    }

    /// Locates `address` as the pods of `viewer` see it.
    pub fn locate_seen_by(&self, viewer: ClusterId, address: IpAddr) -> Location {
        self.locator.seen_by(viewer, address)
    }

    /// The address at which `viewer` reaches `location`.
    pub fn seen_by(&self, viewer: ClusterId, location: &Location) -> IpAddr {
        let seen = |cluster| {
            self.locator
                .ranges
                .seen_by(viewer, cluster, location.address())
        };
        location.cluster().map_or(location.address(), seen)
    }

    #[inline]
    pub fn endpoint(&self, location: &Location) -> Option<&Endpoint> {
        self.locator.endpoints.endpoint(location)
    }

    /// The Service whose own address `location` is. If several share it, the first by name.
    pub fn service(&self, location: &Location) -> Option<&Service> {
        self.services.owner(location)
    }

    /// The labels of a namespace, if it is declared.
    pub fn namespace_labels(&self, cluster: &str, namespace: &str) -> Option<&Labels> {
        self.namespaces.labels(cluster, namespace)
    }
}

/// Rule ids.
impl Snapshot {
    /// The entry that has `id`. Some ids below the bound are unused.
    pub fn decider(&self, id: RuleId) -> Option<Decider<'_>> {
        if let Some(stage) = self.policy.stages().get(id.0 as usize) {
            return Some(Decider::Default(stage));
        }
        let (document, at) = self.rule_ids.find(id.0)?;
        Some(match at.checked_sub(document.rules.len()) {
            None => Decider::Rule(&document.rules[at]),
            Some(at) => Decider::Isolation(&document.isolations[at]),
        })
    }

    /// An upper bound, exclusive, on the ids in this snapshot.
    pub fn rule_id_bound(&self) -> u32 {
        self.rule_ids.bound().max(self.policy.stages().len() as u32)
    }

    /// The rules, as written.
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &Rule)> {
        let blocks = self.rule_ids.in_order();
        blocks.flat_map(|block| (block.first..).map(RuleId).zip(&block.document().rules))
    }

    /// The isolations, as written.
    pub fn isolations(&self) -> impl Iterator<Item = (RuleId, &Isolation)> {
        self.rule_ids.in_order().flat_map(|block| {
            let first = block.first + block.document().rules.len() as u32;
            (first..).map(RuleId).zip(&block.document().isolations)
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("revision", &self.policy.revision())
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}
