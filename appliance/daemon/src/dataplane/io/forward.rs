//! Moves a frame from one port to another: straight across a wire, or where the [`Router`] says.
//!
//! On a wire, NIC `n` is on side `n & 1` and its partner is `n ^ 1`. Unless the wire is plain, each
//! frame's note holds the NIC that it came in by.

use std::mem;

use picket_engine::{Arrival, DropReason, Packet, Verdict};
use picket_netdev::VlanTag;
use picket_policy::{Side, Snapshot};
use picket_xdp::{Frame, MAX_MTU};

use super::frame::EngineFrame;
use super::transmit::{BUDGET, WorkerIo};
use crate::dataplane::routing::{self, MAX_ICMP_ERROR, RouteError, Routed, Router};

impl<'u> WorkerIo<'_, 'u> {
    /// Loads the latest routes and neighbours, and sends the frames that were waiting for them.
    #[inline]
    pub fn begin_round(&mut self) {
        let Some(router) = &mut self.router else {
            return;
        };
        router.refresh();
        while let Some(routed) = self.router.as_mut().and_then(|router| router.next_queued()) {
            self.dispatch(routed);
        }
    }

    /// Receives up to a budget of buffers from one socket. Each frame goes to `arrivals` or is
    /// refused. True if there were any.
    #[inline]
    pub fn receive(
        &mut self,
        socket: usize,
        policy: &Snapshot,
        arrivals: &mut Vec<Arrival<EngineFrame<'u>>>,
    ) -> bool {
        let (nic, socket) = &mut self.sockets[socket];
        let nic = *nic;
        let (near, far) = (Side(nic as u8 & 1), Side(!nic as u8 & 1));
        let mut arrive = |frame, from, to| {
            arrivals.push(Arrival {
                frame: EngineFrame(frame),
                from,
                to,
            })
        };
        let taken = match &mut self.router {
            None if self.is_standby => socket.receive(BUDGET, |frame| {
                self.refused.add(frame, near, DropReason::Standby)
            }),
            None if self.is_plain_wire => socket.receive(BUDGET, |frame| arrive(frame, near, far)),
            None => {
                let unjudged = self.workers.unjudged.as_ref();
                let taken = socket.receive(BUDGET, |mut frame| {
                    let (header, len) = (frame.bytes(), frame.wire_len());
                    if unjudged.is_some_and(|vlans| vlans.passes(header, len, near, self.number)) {
                        return self.unjudged.push(frame);
                    }
                    frame.set_note(nic as u64);
                    arrive(frame, near, far);
                });
                self.send_unjudged(nic ^ 1);
                taken
            }
            Some(router) => socket.receive(BUDGET, |mut frame| {
                match router.admit(&mut frame, nic, policy) {
                    (from, Ok(to)) => arrive(frame, from, to),
                    (from, Err(reason)) => self.refused.add(frame, from, reason),
                }
            }),
        };
        taken > 0
    }

    fn send_unjudged(&mut self, nic: usize) {
        let mut frames = mem::take(&mut self.unjudged);
        frames.drain(..).for_each(|frame| self.send(frame, nic));
        self.unjudged = frames;
    }

    /// Drain these after [`WorkerIo::begin_round`] and after each [`WorkerIo::receive`].
    #[inline]
    pub fn next_refused(&mut self) -> Option<(Arrival<EngineFrame<'u>>, DropReason)> {
        self.refused.pop()
    }

    /// Why an allowed frame cannot be routed, if it cannot. Also sends any ICMP error that is due.
    #[inline]
    pub fn check_route(
        &mut self,
        arrival: &Arrival<EngineFrame<'u>>,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<DropReason> {
        let frame = &arrival.frame.0;
        let error = self
            .router
            .as_ref()?
            .check(frame, arrival.to, verdict, packet)?;
        self.send_icmp_error(frame, error);
        Some(error.reason)
    }

    /// Forwards a frame that passed [`WorkerIo::check_route`].
    #[inline(always)]
    pub fn forward(&mut self, frame: Frame<'u>, to: Side) {
        match self.is_plain_wire {
            true => self.send(frame, to.0.into()),
            false => self.route(frame, to),
        }
    }

    fn route(&mut self, frame: Frame<'u>, to: Side) {
        let Some(router) = &mut self.router else {
            let partner = frame.note() as usize ^ 1;
            return self.send(frame, partner);
        };
        if let Some(routed) = router.route(frame, to) {
            self.dispatch(routed);
        }
    }

    /// Sends `reply` by the port that `frame` came in by.
    pub fn send_back(&mut self, reply: &[u8], frame: &Frame<'_>, from: Side) {
        let port = match self.router {
            Some(_) => Router::ingress_port(frame),
            None if self.is_plain_wire => from.0.into(),
            None => frame.note() as usize,
        };
        self.send_new(reply, port);
    }

    /// Sends `bytes`, which have the addresses of `frame`, where that would have gone.
    pub fn send_onward(&mut self, bytes: &[u8], frame: &Frame<'_>, to: Side) {
        if let Some(mut onward) = self.pool.frame_from(bytes) {
            onward.set_note(frame.note());
            self.forward(onward, to);
        }
    }

    /// Sends a frame that holds `bytes`, by a routed port or by a NIC of a wire. With no buffer free
    /// it is counted as if the ring were full.
    fn send_new(&mut self, bytes: &[u8], port: usize) {
        let exit = match &self.router {
            Some(router) => router.nic_and_tag(bytes, port),
            None => Some((port, None)),
        };
        let Some((nic, tag)) = exit else { return };
        match self.pool.frame_from(bytes) {
            Some(frame) => self.send_tagged(frame, nic, tag),
            None => self.count_unsent(nic),
        }
    }

    #[inline]
    fn send_tagged(&mut self, mut frame: Frame<'u>, nic: usize, tag: Option<VlanTag>) {
        if tag.is_none_or(|tag| frame.push_tag(tag.to_bytes())) {
            return self.send(frame, nic);
        }
        self.count_unsent(nic);
        self.release(frame);
    }

    #[inline]
    fn dispatch(&mut self, routed: Routed<'u>) {
        match routed {
            Routed::Whole { frame, nic, tag } => self.send_tagged(frame, nic, tag),
            Routed::InFragments { frame, port, mtu } => self.send_in_fragments(frame, port, mtu),
            Routed::Failed { frame, error } => {
                self.send_icmp_error(&frame, error);
                if let Some(router) = &mut self.router {
                    let side = router.ingress_side(&frame);
                    self.refused.add(frame, side, error.reason);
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
    fn send_icmp_error(&mut self, frame: &Frame<'_>, error: RouteError) {
        let mut icmp_error = [0; MAX_ICMP_ERROR];
        let router = self.router.as_mut();
        if let Some(icmp_error) =
            router.and_then(|router| router.icmp_error(frame, error, &mut icmp_error))
        {
            self.send_new(icmp_error, Router::ingress_port(frame));
        }
    }
}
