//! One worker's routing, in three steps around the engine.
//!
//! 1. [`Router::admit`] finds the route, since policy must know which side a packet is going to.
//! 2. [`Router::check`] is called only for frames that policy allows. Every ICMP error starts here
//!    or later, so a denied sender learns nothing about routes, neighbours, MTUs or the box itself.
//! 3. [`Router::route`] rewrites the frame.
//!
//! Steps 2 and 3 may run on another worker and with newer routes. The frame carries a [`RouteTag`]
//! from step 1, and never leaves by a side that it was not judged for.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::{ArcSwap, Cache};
use picket_engine::{DropReason, ForwardReason, Packet, RateLimit, Time, Verdict};
use picket_model::Protocol;
use picket_netdev::VlanTag;
use picket_policy::{Side, Snapshot};
use picket_xdp::Frame;

use super::datagram::{self, Datagram, ETHERNET, Mac};
use super::icmp::{IcmpError, MAX_ICMP_ERROR};
use super::neighbour_queue::{self, NeighbourQueue, QueuedFrame};
use super::neighbours::{Neighbour, Neighbours};
use super::state::Routing;
use super::table::{Exit, NextHop, NextHopId, RouteTable};

/// For each worker and side. "Too big" has a separate limit, since connections hang without it.
const ICMP_ERRORS_PER_SECOND: u64 = 1000;

#[derive(Clone, Copy)]
struct RouteTag {
    ingress_port: u8,
    generation: u16,
    next_hop: NextHopId,
}

impl RouteTag {
    #[inline]
    fn of(frame: &Frame<'_>) -> Self {
        let bits = frame.note();
        Self {
            ingress_port: (bits >> 48) as u8,
            generation: (bits >> 32) as u16,
            next_hop: NextHopId(bits as u32),
        }
    }

    #[inline]
    fn store(self, frame: &mut Frame<'_>) {
        frame.set_note(
            u64::from(self.ingress_port) << 48
                | u64::from(self.generation) << 32
                | u64::from(self.next_hop.0),
        );
    }
}

/// Why an allowed frame cannot be routed, and the ICMP error for its sender.
#[derive(Clone, Copy)]
pub struct RouteError {
    pub reason: DropReason,
    icmp_error: Option<IcmpError>,
}

impl RouteError {
    const NO_NEIGHBOUR: Self = Self::with_icmp(DropReason::NoNeighbour, IcmpError::NoNeighbour);

    const fn with_icmp(reason: DropReason, icmp_error: IcmpError) -> Self {
        Self {
            reason,
            icmp_error: Some(icmp_error),
        }
    }
}

impl From<DropReason> for RouteError {
    fn from(reason: DropReason) -> Self {
        Self {
            reason,
            icmp_error: None,
        }
    }
}

pub enum Routed<'u> {
    Whole {
        frame: Frame<'u>,
        nic: usize,
        tag: Option<VlanTag>,
    },
    InFragments {
        frame: Frame<'u>,
        port: usize,
        mtu: u32,
    },
    Failed {
        frame: Frame<'u>,
        error: RouteError,
    },
}

/// The snapshot that a worker uses until its next round.
struct Pinned<'a, T> {
    latest: Cache<&'a ArcSwap<T>, Arc<T>>,
    now: Arc<T>,
}

impl<'a, T> Pinned<'a, T> {
    fn new(published: &'a ArcSwap<T>) -> Self {
        Self {
            latest: Cache::new(published),
            now: published.load_full(),
        }
    }

    /// True if there is a new snapshot.
    #[inline]
    fn refresh(&mut self) -> bool {
        let latest = self.latest.load();
        let has_changed = !Arc::ptr_eq(latest, &self.now);
        if has_changed {
            self.now = Arc::clone(latest);
        }
        has_changed
    }
}

pub struct Router<'a, 'u> {
    routing: &'a Routing,
    table: Pinned<'a, RouteTable>,
    neighbours: Pinned<'a, Neighbours>,
    queue: NeighbourQueue<Frame<'u>>,
    epoch: Instant,
    /// By ingress side: the limit on "too big", and the limit on other errors.
    icmp_limits: Box<[[RateLimit; 2]]>,
}

impl<'a, 'u> Router<'a, 'u> {
    /// The most frames that one router holds.
    pub fn capacity(sides: usize) -> usize {
        neighbour_queue::capacity(sides)
    }

    pub fn new(routing: &'a Routing) -> Self {
        Self {
            routing,
            table: Pinned::new(&routing.table),
            neighbours: Pinned::new(&routing.neighbours),
            queue: NeighbourQueue::new(routing.sides),
            epoch: Instant::now(),
            icmp_limits: (0..routing.sides)
                .map(|_| [ICMP_ERRORS_PER_SECOND; 2].map(RateLimit::new))
                .collect(),
        }
    }

    /// Loads the latest snapshots. Then call [`Router::next_queued`] until it returns `None`.
    #[inline]
    pub fn refresh(&mut self) {
        self.table.refresh();
        self.queue.begin_pass(self.neighbours.refresh());
    }

    pub fn next_queued(&mut self) -> Option<Routed<'u>> {
        let neighbours = &self.neighbours.now;
        let QueuedFrame {
            frame,
            neighbour,
            mtu,
            ..
        } = self.queue.next(|neighbour| neighbours.knows(neighbour))?;
        Some(match neighbours.resolve(neighbour) {
            Some(mac) => self.rewrite(frame, neighbour.port, mac, mtu),
            None => Routed::Failed {
                frame,
                error: RouteError::NO_NEIGHBOUR,
            },
        })
    }

    #[inline]
    pub fn side_of(&self, port: usize) -> Side {
        self.routing.ports[port].side
    }

    /// The port that an admitted frame came in by.
    pub fn ingress_port(frame: &Frame<'_>) -> usize {
        RouteTag::of(frame).ingress_port.into()
    }

    pub fn ingress_side(&self, frame: &Frame<'_>) -> Side {
        self.side_of(Self::ingress_port(frame))
    }

    /// The side that a frame from `nic` comes from. With it, the side that the frame is going to, or
    /// why it is dropped without asking policy.
    #[inline]
    pub fn admit(
        &self,
        frame: &mut Frame<'_>,
        nic: usize,
        policy: &Snapshot,
    ) -> (Side, Result<Side, DropReason>) {
        let Some(port) = self.routing.nics[nic].untag(frame) else {
            return (self.routing.nics[nic].side, Err(DropReason::Tagged));
        };
        // A switch floods to a bond's standby members too, so their frames would be duplicates.
        let to = match self.routing.ports[port].active.receives_by(nic) {
            true => self.admit_on(frame, port, policy),
            false => Err(DropReason::InactiveLink),
        };
        (self.side_of(port), to)
    }

    #[inline(always)]
    fn admit_on(
        &self,
        frame: &mut Frame<'_>,
        port: usize,
        policy: &Snapshot,
    ) -> Result<Side, DropReason> {
        let datagram = Datagram::of(frame.bytes())?;
        if frame.bytes()[..6] != self.neighbours.now.links[port].mac {
            return Err(DropReason::OtherHost);
        }
        if ETHERNET + datagram.len as usize > frame.wire_len() {
            return Err(DropReason::Malformed);
        }
        if let Some(reason) = datagram.unroutable() {
            return Err(reason);
        }
        let table = &*self.table.now;
        let next_hop = table.find(datagram.source, datagram.destination);
        RouteTag {
            ingress_port: port as u8,
            generation: table.generation,
            next_hop,
        }
        .store(frame);
        match table.next_hop(next_hop) {
            NextHop::Out(exit) => Ok(self.side_of(exit.port.into())),
            NextHop::Unreachable | NextHop::Prohibited => {
                Ok(self.policy_side_of(&datagram, port, policy))
            }
            NextHop::Blackhole => Err(DropReason::Blackhole),
            NextHop::Foreign => Err(DropReason::ForeignRoute),
        }
    }

    /// The side on which policy locates a destination that has no route. Policy then decides
    /// whether the sender may get an ICMP error.
    #[cold]
    fn policy_side_of(&self, datagram: &Datagram, port: usize, policy: &Snapshot) -> Side {
        let from = self.side_of(port);
        let mut sides = self.routing.ports.iter().map(|port| port.side);
        let fits = |side: &Side| {
            *side != from && !policy.locate(datagram.destination, *side).is_elsewhere()
        };
        sides.find(fits).unwrap_or(from)
    }

    /// Why a frame that the engine would forward to `to` cannot be routed, if it cannot.
    #[inline]
    pub fn check(
        &self,
        frame: &Frame<'_>,
        to: Side,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<RouteError> {
        // The engine lets neighbour discovery pass without policy, as a wire must.
        if verdict == Verdict::Forward(ForwardReason::Control)
            && !packet.is_tunnelled()
            && packet
                .port()
                .is_some_and(|port| port.protocol == Protocol::ICMPV6)
        {
            return Some(DropReason::LinkOnly.into());
        }
        let (datagram, exit) = match self.exit(frame, to) {
            Ok(found) => found,
            Err(error) => return Some(error),
        };
        if !self.routing.ports[usize::from(exit.port)].active.can_send() {
            return Some(DropReason::InactiveLink.into());
        }
        if datagram.hop_limit <= 1 {
            return Some(RouteError::with_icmp(
                DropReason::TtlExpired,
                IcmpError::TimeExceeded,
            ));
        }
        if datagram.len > exit.mtu {
            if !datagram.may_be_fragmented() {
                return Some(RouteError::with_icmp(
                    DropReason::TooBig,
                    IcmpError::TooBig { mtu: exit.mtu },
                ));
            } else if !datagram::can_fragment(frame.bytes()) {
                return Some(DropReason::Malformed.into());
            }
        }
        let neighbour = neighbour_of(&datagram, exit);
        let can_go = self.queue.is_empty()
            || self.neighbours.now.knows(neighbour)
            || self
                .queue
                .has_room(neighbour, [self.ingress_side(frame), to]);
        (!can_go).then_some(DropReason::NeighbourQueue.into())
    }

    /// Rewrites a frame that passed [`Router::check`], or queues it until its neighbour is
    /// resolved.
    #[inline]
    pub fn route(&mut self, frame: Frame<'u>, to: Side) -> Option<Routed<'u>> {
        let (datagram, exit) = match self.exit(&frame, to) {
            Ok(found) => found,
            Err(error) => return Some(Routed::Failed { frame, error }),
        };
        let neighbour = neighbour_of(&datagram, exit);
        match self.neighbours.now.resolve(neighbour) {
            Some(mac) => Some(self.rewrite(frame, exit.port, mac, exit.mtu)),
            None => self.enqueue(frame, neighbour, to, exit.mtu),
        }
    }

    #[cold]
    fn enqueue(
        &mut self,
        frame: Frame<'u>,
        neighbour: Neighbour,
        to: Side,
        mtu: u32,
    ) -> Option<Routed<'u>> {
        let sides = [self.ingress_side(&frame), to];
        match self.queue.add(frame, neighbour, sides, mtu) {
            Ok(must_resolve) => {
                if must_resolve && self.routing.unresolved.push(neighbour).is_ok() {
                    self.routing.stop_neighbours.doorbell.ring();
                }
                None
            }
            Err(frame) => Some(Routed::Failed {
                frame,
                error: DropReason::NeighbourQueue.into(),
            }),
        }
    }

    /// The egress port and gateway, with the lower of the route's MTU and the port's.
    #[inline(always)]
    fn exit(&self, frame: &Frame<'_>, to: Side) -> Result<(Datagram, Exit), RouteError> {
        let (datagram, tag, table) = (
            Datagram::of(frame.bytes())?,
            RouteTag::of(frame),
            &*self.table.now,
        );
        let next_hop = match tag.generation == table.generation {
            true => tag.next_hop,
            false => table.find(datagram.source, datagram.destination),
        };
        match table.next_hop(next_hop) {
            NextHop::Out(exit) if self.side_of(exit.port.into()) == to => {
                let mtu = exit
                    .mtu
                    .min(self.neighbours.now.links[usize::from(exit.port)].mtu);
                Ok((datagram, Exit { mtu, ..exit }))
            }
            NextHop::Out(_) => Err(DropReason::WrongSide.into()),
            NextHop::Unreachable => Err(RouteError::with_icmp(
                DropReason::NoRoute,
                IcmpError::NoRoute,
            )),
            NextHop::Prohibited => Err(RouteError::with_icmp(
                DropReason::NoRoute,
                IcmpError::Prohibited,
            )),
            NextHop::Blackhole => Err(DropReason::Blackhole.into()),
            NextHop::Foreign => Err(DropReason::ForeignRoute.into()),
        }
    }

    #[inline(always)]
    fn rewrite(&self, mut frame: Frame<'u>, port: u8, next: Mac, mtu: u32) -> Routed<'u> {
        let port = usize::from(port);
        datagram::rewrite(frame.bytes_mut(), self.neighbours.now.links[port].mac, next);
        let is_too_long = |datagram: Datagram| datagram.len > mtu;
        if frame.wire_len() > ETHERNET + mtu as usize
            && Datagram::of(frame.bytes()).is_ok_and(is_too_long)
        {
            return Routed::InFragments { frame, port, mtu };
        }
        match self.nic_and_tag(frame.bytes(), port) {
            Some((nic, tag)) => Routed::Whole { frame, nic, tag },
            None => Routed::Failed {
                frame,
                error: DropReason::InactiveLink.into(),
            },
        }
    }

    /// How an untagged frame leaves by `port`. `None` if the port has no NIC that sends.
    #[inline]
    pub fn nic_and_tag(&self, frame: &[u8], port: usize) -> Option<(usize, Option<VlanTag>)> {
        let port = &self.routing.ports[port];
        Some((port.nic_for(frame)?, port.vlan))
    }

    /// The ICMP error to send back by the port that `frame` came in by, if one is due and allowed.
    pub fn icmp_error<'o>(
        &mut self,
        frame: &Frame<'_>,
        error: RouteError,
        out: &'o mut [u8; MAX_ICMP_ERROR],
    ) -> Option<&'o [u8]> {
        let icmp_error = error.icmp_error?;
        let side = usize::from(self.ingress_side(frame).0);
        let limit = match (icmp_error, &mut self.icmp_limits[side]) {
            (IcmpError::TooBig { .. }, [limit, _]) | (_, [_, limit]) => limit,
        };
        if !limit.take(Time::from(self.epoch.elapsed())) {
            return None;
        }
        icmp_error.write(
            frame.bytes(),
            &self.neighbours.now.links[Self::ingress_port(frame)],
            out,
        )
    }
}

#[inline(always)]
fn neighbour_of(datagram: &Datagram, exit: Exit) -> Neighbour {
    Neighbour {
        port: exit.port,
        address: exit.gateway.unwrap_or(datagram.destination),
    }
}
