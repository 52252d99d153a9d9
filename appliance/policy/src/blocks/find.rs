//! Finds the block that applies to a connection. Nothing here allocates.

use std::net::IpAddr;
use std::sync::Arc;

use picket_model::{Port, Protocol};

use super::block::Block;
use super::index::BlockIndex;
use crate::target::Target;
use crate::{AddressKind, Connection, Location, Snapshot};

pub struct BlockQuery {
    pub connection: Connection,
    /// The source and the destination as they appear in packets, with no remapping undone.
    pub wire: [IpAddr; 2],
    /// For an open flow, the generation in which it opened.
    pub opened: Option<u32>,
}

impl Snapshot {
    /// The blocks in force.
    #[inline(always)]
    pub fn blocks(&self) -> &BlockIndex {
        &self.blocks
    }

    /// A block of `index` that has either end of the connection, or a backend that it could reach.
    #[inline(never)]
    pub fn find_block<'a>(&self, index: &'a BlockIndex, query: &BlockQuery) -> Option<&'a Block> {
        let (connection, port) = (&query.connection, query.connection.port);
        let route = self.route(connection);
        let has_port = |block: usize| {
            let terms = &index.list[block].terms;
            let mut targets = route.iter().flat_map(|route| route.target_ports());
            terms.has_port(port) || targets.any(|target| terms.has_port(target))
        };
        let of_source = self
            .blocks_at(index, &connection.source, query.wire[0])
            .filter(|(block, only)| only.is_none() && has_port(*block));
        let of_destination = self
            .blocks_at(index, &connection.destination, query.wire[1])
            .filter(|(block, only)| {
                only.map_or_else(|| has_port(*block), |it| it.binary_search(&port).is_ok())
            });
        // An open flow stays with its backend, except that a cluster may move a UDP flow.
        let is_movable = !matches!(port.protocol, Protocol::TCP | Protocol::SCTP);
        let ports = route.iter().flat_map(|route| route.service_ports());
        let ports = ports.filter_map(|key| index.named.services.get(&key));
        let of_backends = ports.flat_map(|port| {
            let (current, former, opened) =
                (port.current.as_ref(), port.former.as_ref(), query.opened);
            let current =
                current.filter(|(it, _)| is_movable || opened.is_none_or(|at| at >= it.start));
            let former = former.filter(|(it, _)| opened.is_some_and(|at| at < it.end));
            current.or(former).map(|(_, block)| *block)
        });
        let of_ends = of_source.chain(of_destination).map(|(block, _)| block);
        of_ends.chain(of_backends).next().map(|at| &index.list[at])
    }

    /// The blocks of `location`, whose address is `seen` in packets. One that has it only as a
    /// Service's backend comes with the target ports.
    pub(super) fn blocks_at<'a>(
        &'a self,
        index: &'a BlockIndex,
        location: &'a Location,
        seen: IpAddr,
    ) -> impl Iterator<Item = (usize, Option<&'a Arc<[Port]>>)> {
        let (real, cluster) = (location.address(), location.cluster());
        let is_ambiguous = location.kind() == AddressKind::Ambiguous;
        let addresses = std::iter::once(real).chain((seen != real).then_some(seen));
        let ranges = addresses.flat_map(|address| index.ranges.covering(address));
        let ranges = ranges.filter(move |block| match &index.list[*block].end {
            Target::Range(Some(only), _) => {
                is_ambiguous || cluster.is_some_and(|id| self.cluster_name(id) == only)
            }
            _ => true,
        });
        let clusters = cluster.and_then(|id| index.named.clusters.get(&id));
        let named = index.named.addresses.get(&real).into_iter().flatten();
        let named = named.filter(move |it| is_ambiguous || Some(it.cluster) == cluster);
        let wider = ranges.chain(clusters.into_iter().flatten().copied());
        (named.map(|it| (it.block, it.target_ports.as_ref()))).chain(wider.map(|it| (it, None)))
    }
}
