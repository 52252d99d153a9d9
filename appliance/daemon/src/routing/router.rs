//! One worker's routing, in three steps around the engine.
//!
//! 1. [`Router::admit`] finds the route, since policy must know which side a packet is going to.
//! 2. [`Router::obstacle`] is asked only about what policy allows. Every ICMP error starts here or
//!    later, so a denied sender learns nothing of routes, neighbours, MTUs or even of the box.
//! 3. [`Router::depart`] rewrites the frame.
//!
//! The later steps may run on another worker and under newer routes. The frame carries a [`Note`]
//! from the first, and never leaves by a side that it was not judged for.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::{ArcSwap, Cache};
use picket_engine::{DropReason, ForwardReason, Packet, RateLimit, Time, Verdict};
use picket_model::Protocol;
use picket_policy::{Side, Snapshot};
use picket_xdp::Frame;

use super::Routing;
use super::datagram::{self, Datagram, ETHERNET};
use super::notice::{MAX_NOTICE, Notice};
use super::table::{Exit, Leg, LegId, Table};
use super::vicinity::{Mac, Neighbour, Vicinity};
use super::waiting::{Waiter, Waiting};

/// For each worker. "Too big" has as many again to itself, since connections hang without it.
const NOTICES_PER_SECOND: u64 = 1000;

#[derive(Clone, Copy)]
struct Note {
    came_by: u8,
    generation: u16,
    leg: LegId,
}

impl Note {
    #[inline]
    fn of(frame: &Frame<'_>) -> Self {
        let bits = frame.note();
        Self {
            came_by: (bits >> 48) as u8,
            generation: (bits >> 32) as u16,
            leg: LegId(bits as u32),
        }
    }

    #[inline]
    fn put_on(self, frame: &mut Frame<'_>) {
        frame.set_note(
            u64::from(self.came_by) << 48
                | u64::from(self.generation) << 32
                | u64::from(self.leg.0),
        );
    }
}

/// Why an allowed frame cannot go on, and what to tell its sender.
#[derive(Clone, Copy)]
pub struct Obstacle {
    pub reason: DropReason,
    notice: Option<Notice>,
}

impl Obstacle {
    const NO_NEIGHBOUR: Self = Self::told(DropReason::NoNeighbour, Notice::NoNeighbour);

    const fn told(reason: DropReason, notice: Notice) -> Self {
        Self {
            reason,
            notice: Some(notice),
        }
    }
}

impl From<DropReason> for Obstacle {
    fn from(reason: DropReason) -> Self {
        Self {
            reason,
            notice: None,
        }
    }
}

pub enum Departure<'u> {
    Whole {
        frame: Frame<'u>,
        port: usize,
    },
    InFragments {
        frame: Frame<'u>,
        port: usize,
        mtu: u32,
    },
    Failed {
        frame: Frame<'u>,
        obstacle: Obstacle,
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

    /// Says whether it changed.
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
    table: Pinned<'a, Table>,
    vicinity: Pinned<'a, Vicinity>,
    waiting: Waiting<'u>,
    epoch: Instant,
    too_big: RateLimit,
    other_notices: RateLimit,
}

impl<'a, 'u> Router<'a, 'u> {
    /// The most frames that it keeps.
    pub const CAPACITY: usize = Waiting::CAPACITY;

    pub fn new(routing: &'a Routing) -> Self {
        Self {
            routing,
            table: Pinned::new(&routing.table),
            vicinity: Pinned::new(&routing.vicinity),
            waiting: Waiting::new(),
            epoch: Instant::now(),
            too_big: RateLimit::new(NOTICES_PER_SECOND),
            other_notices: RateLimit::new(NOTICES_PER_SECOND),
        }
    }

    /// Takes up the latest snapshots. Then call [`Router::done_waiting`] until it gives nothing.
    #[inline]
    pub fn refresh(&mut self) {
        self.table.refresh();
        self.waiting.review(self.vicinity.refresh());
    }

    pub fn done_waiting(&mut self) -> Option<Departure<'u>> {
        let vicinity = &self.vicinity.now;
        let Waiter {
            frame,
            neighbour,
            mtu,
            ..
        } = self.waiting.next(|neighbour| vicinity.knows(neighbour))?;
        Some(match vicinity.resolve(neighbour) {
            Some(mac) => self.rewrite(frame, neighbour.port, mac, mtu),
            None => Departure::Failed {
                frame,
                obstacle: Obstacle::NO_NEIGHBOUR,
            },
        })
    }

    #[inline]
    pub fn side_of(&self, port: usize) -> Side {
        self.routing.berths[port].side
    }

    /// The port that an admitted frame came in by.
    pub fn came_by(frame: &Frame<'_>) -> usize {
        Note::of(frame).came_by.into()
    }

    /// The side that a frame from `port` is going to, or why it is not worth judging.
    #[inline]
    pub fn admit(
        &self,
        frame: &mut Frame<'_>,
        port: usize,
        policy: &Snapshot,
    ) -> Result<Side, DropReason> {
        let datagram = Datagram::of(frame.bytes())?;
        if frame.bytes()[..6] != self.vicinity.now.faces[port].mac {
            return Err(DropReason::OtherHost);
        }
        if ETHERNET + datagram.len as usize > frame.wire_len() {
            return Err(DropReason::Malformed);
        }
        if let Some(reason) = datagram.objection() {
            return Err(reason);
        }
        let table = &*self.table.now;
        let leg = table.find(datagram.source, datagram.destination);
        Note {
            came_by: port as u8,
            generation: table.generation,
            leg,
        }
        .put_on(frame);
        match table.leg(leg) {
            Leg::Out(exit) => Ok(self.side_of(exit.port.into())),
            Leg::Unreachable | Leg::Prohibited => Ok(self.home_of(&datagram, port, policy)),
            Leg::Blackhole => Err(DropReason::Blackhole),
            Leg::Foreign => Err(DropReason::ForeignRoute),
        }
    }

    /// Where policy locates a destination that has no route, to learn if its sender may be told so.
    #[cold]
    fn home_of(&self, datagram: &Datagram, port: usize, policy: &Snapshot) -> Side {
        let from = self.side_of(port);
        let mut sides = self.routing.berths.iter().map(|berth| berth.side);
        let fits = |side: &Side| {
            *side != from && !policy.locate(datagram.destination, *side).is_elsewhere()
        };
        sides.find(fits).unwrap_or(from)
    }

    /// What stops a frame that the engine would forward to `to`.
    #[inline]
    pub fn obstacle(
        &self,
        frame: &Frame<'_>,
        to: Side,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<Obstacle> {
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
            Err(obstacle) => return Some(obstacle),
        };
        if datagram.hop_limit <= 1 {
            return Some(Obstacle::told(DropReason::TtlExpired, Notice::TimeExceeded));
        }
        if datagram.len > exit.mtu {
            if !datagram.may_be_fragmented() {
                return Some(Obstacle::told(
                    DropReason::TooBig,
                    Notice::TooBig { mtu: exit.mtu },
                ));
            } else if !datagram::is_sound(frame.bytes()) {
                return Some(DropReason::Malformed.into());
            }
        }
        let neighbour = next_hop(&datagram, exit);
        let can_go = self.waiting.is_empty()
            || self.vicinity.now.knows(neighbour)
            || self.waiting.has_room(neighbour);
        (!can_go).then_some(DropReason::NeighbourQueue.into())
    }

    /// Sends off a frame that met no obstacle, or keeps it until its neighbour is known.
    #[inline]
    pub fn depart(&mut self, frame: Frame<'u>, to: Side) -> Option<Departure<'u>> {
        let (datagram, exit) = match self.exit(&frame, to) {
            Ok(found) => found,
            Err(obstacle) => return Some(Departure::Failed { frame, obstacle }),
        };
        let neighbour = next_hop(&datagram, exit);
        match self.vicinity.now.resolve(neighbour) {
            Some(mac) => Some(self.rewrite(frame, exit.port, mac, exit.mtu)),
            None => {
                self.wait(frame, neighbour, exit.mtu);
                None
            }
        }
    }

    #[cold]
    fn wait(&mut self, frame: Frame<'u>, neighbour: Neighbour, mtu: u32) {
        if self.waiting.add(frame, neighbour, mtu) && self.routing.wanted.push(neighbour).is_ok() {
            self.routing.following_neighbours.doorbell.ring();
        }
    }

    /// The way out, with the lower of the route's MTU and the port's.
    #[inline(always)]
    fn exit(&self, frame: &Frame<'_>, to: Side) -> Result<(Datagram, Exit), Obstacle> {
        let (datagram, note, table) = (
            Datagram::of(frame.bytes())?,
            Note::of(frame),
            &*self.table.now,
        );
        let leg = match note.generation == table.generation {
            true => note.leg,
            false => table.find(datagram.source, datagram.destination),
        };
        match table.leg(leg) {
            Leg::Out(exit) if self.side_of(exit.port.into()) == to => {
                let mtu = exit
                    .mtu
                    .min(self.vicinity.now.faces[usize::from(exit.port)].mtu);
                Ok((datagram, Exit { mtu, ..exit }))
            }
            Leg::Out(_) => Err(DropReason::WrongSide.into()),
            Leg::Unreachable => Err(Obstacle::told(DropReason::NoRoute, Notice::NoRoute)),
            Leg::Prohibited => Err(Obstacle::told(DropReason::NoRoute, Notice::Prohibited)),
            Leg::Blackhole => Err(DropReason::Blackhole.into()),
            Leg::Foreign => Err(DropReason::ForeignRoute.into()),
        }
    }

    #[inline(always)]
    fn rewrite(&self, mut frame: Frame<'u>, port: u8, next: Mac, mtu: u32) -> Departure<'u> {
        let port = usize::from(port);
        datagram::pass_on(frame.bytes_mut(), self.vicinity.now.faces[port].mac, next);
        let is_too_long = |datagram: Datagram| datagram.len > mtu;
        if frame.wire_len() > ETHERNET + mtu as usize
            && Datagram::of(frame.bytes()).is_ok_and(is_too_long)
        {
            return Departure::InFragments { frame, port, mtu };
        }
        Departure::Whole { frame, port }
    }

    /// The ICMP error to send back by the port that `frame` came in by, if one is due and allowed.
    pub fn notice<'o>(
        &mut self,
        frame: &Frame<'_>,
        obstacle: Obstacle,
        out: &'o mut [u8; MAX_NOTICE],
    ) -> Option<&'o [u8]> {
        let notice = obstacle.notice?;
        let limit = match notice {
            Notice::TooBig { .. } => &mut self.too_big,
            _ => &mut self.other_notices,
        };
        if !limit.take(Time::from(self.epoch.elapsed())) {
            return None;
        }
        notice.write(
            frame.bytes(),
            &self.vicinity.now.faces[Self::came_by(frame)],
            out,
        )
    }
}

#[inline(always)]
fn next_hop(datagram: &Datagram, exit: Exit) -> Neighbour {
    Neighbour {
        port: exit.port,
        address: exit.gateway.unwrap_or(datagram.destination),
    }
}
