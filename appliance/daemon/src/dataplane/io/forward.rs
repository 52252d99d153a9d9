//! Moves a frame from one port to another: straight across a wire, or where the [`Router`] says.

use picket_engine::{Arrival, DropReason, Packet, Verdict};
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
        let (port, socket) = &mut self.sockets[socket];
        let port = *port;
        let mut arrive = |frame, from, to| {
            arrivals.push(Arrival {
                frame: EngineFrame(frame),
                from,
                to,
            })
        };
        let taken = match &mut self.router {
            None if self.is_standby => socket.receive(BUDGET, |frame| {
                self.refused
                    .add(frame, Side(port as u8), DropReason::Standby)
            }),
            // On a wire, the egress port is the other port.
            None => socket.receive(BUDGET, |frame| {
                arrive(frame, Side(port as u8), Side(port as u8 ^ 1))
            }),
            Some(router) => socket.receive(BUDGET, |mut frame| {
                match router.admit(&mut frame, port, policy) {
                    Ok(to) => arrive(frame, router.side_of(port), to),
                    Err(reason) => self.refused.add(frame, router.side_of(port), reason),
                }
            }),
        };
        taken > 0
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
        match self.router {
            None => self.send(frame, to.0.into()),
            Some(_) => self.route(frame, to),
        }
    }

    fn route(&mut self, frame: Frame<'u>, to: Side) {
        if let Some(routed) = self
            .router
            .as_mut()
            .and_then(|router| router.route(frame, to))
        {
            self.dispatch(routed);
        }
    }

    /// Sends `reply` by the port that `frame` came in by.
    pub fn send_back(&mut self, reply: &[u8], frame: &Frame<'_>, from: Side) {
        let port = match self.router {
            Some(_) => Router::ingress_port(frame),
            None => from.0.into(),
        };
        self.send_new(reply, port);
    }

    #[inline]
    fn dispatch(&mut self, routed: Routed<'u>) {
        match routed {
            Routed::Whole { frame, port } => self.send(frame, port),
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
