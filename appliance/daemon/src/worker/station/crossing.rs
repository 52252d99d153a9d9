//! A frame's way from one port to another: straight across a wire, or as the [`Router`] says.

use picket_engine::{Arrival, DropReason, Packet, Verdict};
use picket_policy::{Side, Snapshot};
use picket_xdp::{Frame, MAX_MTU};

use super::super::{Held, SHARE};
use super::Station;
use crate::routing::{self, Departure, MAX_NOTICE, Obstacle, Router};

/// Frames that will not be sent on, for the engine to count and report.
pub struct Refused<'u>(Vec<(Arrival<Held<'u>>, DropReason)>);

impl<'u> Refused<'u> {
    pub fn new() -> Self {
        Self(Vec::with_capacity(SHARE as usize + Router::CAPACITY))
    }

    fn add(&mut self, frame: Frame<'u>, side: Side, reason: DropReason) {
        let arrival = Arrival {
            frame: Held(frame),
            from: side,
            to: side,
        };
        self.0.push((arrival, reason));
    }
}

impl<'u> Station<'_, 'u> {
    /// Takes up the latest routes and neighbours, and sends what was waiting for them.
    #[inline]
    pub fn begin_round(&mut self) {
        let Some(router) = &mut self.router else {
            return;
        };
        router.refresh();
        while let Some(departure) = self
            .router
            .as_mut()
            .and_then(|router| router.done_waiting())
        {
            self.see_off(departure);
        }
    }

    /// Adds the frames in a share of one socket's buffers to `arrivals`, but for those that it
    /// refuses. Says whether there were any.
    #[inline]
    pub fn receive(
        &mut self,
        socket: usize,
        policy: &Snapshot,
        arrivals: &mut Vec<Arrival<Held<'u>>>,
    ) -> bool {
        let (port, socket) = &mut self.sockets[socket];
        let port = *port;
        let mut arrive = |frame, from, to| {
            arrivals.push(Arrival {
                frame: Held(frame),
                from,
                to,
            })
        };
        let taken = match &mut self.router {
            None if self.is_standby => socket.receive(SHARE, |frame| {
                self.refused
                    .add(frame, Side(port as u8), DropReason::Standby)
            }),
            // On a wire, a frame's way out is the other port.
            None => socket.receive(SHARE, |frame| {
                arrive(frame, Side(port as u8), Side(port as u8 ^ 1))
            }),
            Some(router) => socket.receive(SHARE, |mut frame| {
                match router.admit(&mut frame, port, policy) {
                    Ok(to) => arrive(frame, router.side_of(port), to),
                    Err(reason) => self.refused.add(frame, router.side_of(port), reason),
                }
            }),
        };
        taken > 0
    }

    /// Take them all after [`Station::begin_round`] and after each [`Station::receive`].
    #[inline]
    pub fn next_refused(&mut self) -> Option<(Arrival<Held<'u>>, DropReason)> {
        self.refused.0.pop()
    }

    /// Why a frame that the engine would forward cannot go on. Its sender has then been told.
    #[inline]
    pub fn find_obstacle(
        &mut self,
        arrival: &Arrival<Held<'u>>,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<DropReason> {
        let frame = &arrival.frame.0;
        let obstacle = self
            .router
            .as_ref()?
            .obstacle(frame, arrival.to, verdict, packet)?;
        self.tell_sender(frame, obstacle);
        Some(obstacle.reason)
    }

    /// Sends on a frame that met no obstacle.
    #[inline]
    pub fn forward(&mut self, frame: Frame<'u>, to: Side) {
        let Some(router) = &mut self.router else {
            return self.send(frame, to.0.into());
        };
        if let Some(departure) = router.depart(frame, to) {
            self.see_off(departure);
        }
    }

    /// Sends `reply` by the port that `frame` came in by.
    pub fn send_back(&mut self, reply: &[u8], frame: &Frame<'_>, from: Side) {
        let port = match self.router {
            Some(_) => Router::came_by(frame),
            None => from.0.into(),
        };
        self.send_new(reply, port);
    }

    #[inline]
    fn see_off(&mut self, departure: Departure<'u>) {
        match departure {
            Departure::Whole { frame, port } => self.send(frame, port),
            Departure::InFragments { frame, port, mtu } => self.send_in_fragments(frame, port, mtu),
            Departure::Failed { frame, obstacle } => {
                self.tell_sender(&frame, obstacle);
                if let Some(router) = &mut self.router {
                    let side = router.side_of(Router::came_by(&frame));
                    self.refused.add(frame, side, obstacle.reason);
                }
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn send_in_fragments(&mut self, frame: Frame<'u>, port: usize, mtu: u32) {
        // With room for the Ethernet header, and for whatever trails the datagram.
        let mut whole = [0; MAX_MTU as usize + 128];
        if let Some(whole) = frame.copy_to(&mut whole) {
            let mtu = mtu.min(self.pool.single_buffer_mtu());
            routing::fragment(whole, mtu as usize, |piece| self.send_new(piece, port));
        }
        self.release(frame);
    }

    #[cold]
    #[inline(never)]
    fn tell_sender(&mut self, frame: &Frame<'_>, obstacle: Obstacle) {
        let mut notice = [0; MAX_NOTICE];
        let router = self.router.as_mut();
        if let Some(notice) = router.and_then(|router| router.notice(frame, obstacle, &mut notice))
        {
            self.send_new(notice, Router::came_by(frame));
        }
    }
}
