//! Watches the ports while frames move: their links, their settings, their transmit rings, and
//! picket's program on them.
//!
//! It has a thread of its own, so that a long reload does not delay the reaction to a failed link.

mod propagation;
mod stall;

use std::mem;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_netdev::{Events, Link, Topic};
use picket_xdp::{MAX_MTU, Port, Sleeper};

use self::propagation::Propagation;
use self::stall::StallDetector;
use crate::dataplane::Workers;
use crate::shared::{Pair, PortStatus, StopSignal};
use crate::{Error, ports};

/// The kernel sends no notification of a changed queue count, and may delay that of a lost carrier.
const POLL: Duration = Duration::from_millis(250);

/// How often a paired wire checks whether it is active.
const ROLE_POLL: Duration = Duration::from_millis(25);
/// How long a wire that has stopped being active keeps its links down. A switch forgets the
/// addresses that it learned on a port only when it sees the link fail.
const BOUNCE: Duration = Duration::from_secs(1);

/// Why monitoring ended, other than by an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// A port no longer fits the sockets that are bound to it.
    Rebind,
    /// A port stopped sending in a zero-copy mode that picket chose itself.
    RebindToCopy,
}

pub struct Monitor<'a> {
    ports: &'a mut [Port],
    status: &'a [PortStatus],
    /// The largest MTU that the sockets carry.
    max_mtu: u32,
    /// Routed ports fail one by one, and need not have equal MTUs.
    is_wire: bool,
    propagation: Propagation,
    held: Option<usize>,
    mtus: Vec<u32>,
    pair: Option<&'a Pair>,
    can_fall_back_to_copy: bool,
    /// By port, then by queue.
    stall_detectors: Vec<Vec<StallDetector>>,
    stalls_checked: Instant,
}

impl<'a> Monitor<'a> {
    pub fn new(
        ports: &'a mut [Port],
        status: &'a [PortStatus],
        max_mtu: u32,
        can_fall_back_to_copy: bool,
        pair: Option<&'a Pair>,
    ) -> Self {
        Self {
            mtus: ports.iter().map(|port| port.interface().mtu).collect(),
            is_wire: ports.iter().all(|port| port.own_addresses().is_none()),
            ports,
            status,
            max_mtu,
            propagation: Propagation::new(Instant::now()),
            held: None,
            pair,
            can_fall_back_to_copy,
            stall_detectors: Vec::from_iter(
                status
                    .iter()
                    .map(|port| vec![StallDetector::default(); port.probes.len()]),
            ),
            stalls_checked: Instant::now(),
        }
    }

    /// In routed mode it also keeps `workers` supplied with the kernel's routes and neighbours.
    pub fn run(self, stop: &StopSignal, workers: &Workers<'_>) -> Result<Ending, Error> {
        match &workers.routing {
            Some(routing) => routing.follow_during(|| workers.wake_all(), || self.watch(stop)),
            None => self.watch(stop),
        }
    }

    fn watch(mut self, stop: &StopSignal) -> Result<Ending, Error> {
        let events = Events::open(&[Topic::Links]).map_err(Error::system("watch the links"))?;
        let mut sleeper = Sleeper::new(&stop.doorbell, [events.as_fd()]);
        let mut was_failing = false;
        let (paired_wire, mut was_active) = (self.pair.filter(|_| self.is_wire), false);
        if paired_wire.is_some() {
            // The last daemon may have ended while it was active.
            self.bounce(stop);
        }
        while !stop.is_set() {
            events.clear();
            let links: Result<Vec<_>, _> = self.ports.iter_mut().map(Port::link).collect();
            let is_failing = links.is_err();
            match links {
                Ok(links) if self.has_outgrown_sockets(&links) => return Ok(Ending::Rebind),
                Ok(links) => {
                    self.keep_closed(&links);
                    self.read_host_drops();
                    self.propagate(&links);
                    if self.find_stalls() && self.can_fall_back_to_copy {
                        log::warn!(
                            "falling back from zero-copy to copy mode until picket restarts"
                        );
                        return Ok(Ending::RebindToCopy);
                    }
                }
                Err(picket_xdp::Error::NoInterface { name }) => {
                    if self.is_wire {
                        // That is a lost link too. Setting the missing port down fails, harmlessly.
                        self.ports
                            .iter_mut()
                            .for_each(|port| drop(port.hold_down(true)));
                    }
                    return Err(Error::PortRemoved { name });
                }
                // Frames are still being judged, so the daemon goes on.
                Err(error) if !was_failing => {
                    log::error!("not watching the links for now: {error}")
                }
                Err(_) => {}
            }
            was_failing = is_failing;
            sleeper.sleep(if paired_wire.is_some() {
                ROLE_POLL
            } else {
                POLL
            });
            let is_active = paired_wire.is_some_and(Pair::is_active);
            if mem::replace(&mut was_active, is_active) && !is_active {
                log::warn!(
                    "no longer active: the ports go down briefly, so that the switches notice"
                );
                self.bounce(stop);
            }
        }
        Ok(Ending::Stopped)
    }

    /// Marks the ports that have a stalled transmit ring, and returns whether there is one.
    fn find_stalls(&mut self) -> bool {
        // An idle worker asks the kernel ten times a second, and must have had its turn.
        let elapsed = self.stalls_checked.elapsed();
        if elapsed < POLL / 2 {
            return false;
        }
        self.stalls_checked += elapsed;
        let mut any = false;
        for (port, detectors) in self.status.iter().zip(&mut self.stall_detectors) {
            let mut stalled_queue = None;
            for (queue, (probe, detector)) in port.probes.iter().zip(detectors).enumerate() {
                if detector.update(probe.transmit_progress(), port.has_link(), elapsed) {
                    stalled_queue = Some(queue);
                }
            }
            let was_stalled = port.transmit_stalled.swap(stalled_queue.is_some(), Relaxed);
            match (stalled_queue, was_stalled) {
                (Some(queue), false) => {
                    port.stalls.stalls.fetch_add(1, Relaxed);
                    log::error!(
                        "{}: transmit queue {queue} has stopped draining in {} mode, so allowed \
                         frames are not being sent",
                        port.name,
                        port.socket_mode
                    );
                }
                (None, true) => log::info!("{}: the transmit queues drain again", port.name),
                _ => {}
            }
            any |= stalled_queue.is_some();
        }
        any
    }

    fn bounce(&mut self, stop: &StopSignal) {
        let mut hold_down = |held| {
            for (port, status) in self.ports.iter_mut().zip(self.status) {
                status.held_down.store(held, Relaxed);
                if let Err(error) = port.hold_down(held) {
                    log::error!("{error}");
                }
            }
        };
        hold_down(true);
        Sleeper::new(&stop.doorbell, []).sleep(BOUNCE);
        hold_down(false);
        (self.propagation, self.held) = (Propagation::new(Instant::now()), None);
    }

    fn has_outgrown_sockets(&mut self, links: &[Link]) -> bool {
        if ports::queues_changed(self.ports) {
            return true;
        }
        let mtus: Vec<_> = links.iter().map(|link| link.mtu).collect();
        if mtus == self.mtus {
            return false;
        }
        self.mtus = mtus;
        let (one, other) = (&links[0], &links[1]);
        let Link { name, mtu, .. } = links.iter().max_by_key(|link| link.mtu).unwrap_or(one);
        let mut drivers = self
            .ports
            .iter()
            .map(|port| port.interface().driver)
            .zip(links);
        let suits_zero_copy = drivers.all(|(driver, link)| driver.defaults_to_zero_copy(link.mtu));
        if self.is_wire
            && let Err(error) = ports::equal_mtus((&one.name, one.mtu), (&other.name, other.mtu))
        {
            log::warn!("{error}");
        } else if *mtu > MAX_MTU {
            log::warn!(
                "{}",
                picket_xdp::Error::MtuTooLarge {
                    name: name.clone(),
                    mtu: *mtu
                }
            );
        } else if *mtu > self.max_mtu || (self.can_fall_back_to_copy && !suits_zero_copy) {
            log::warn!("the MTU rose to {mtu}; binding again");
            return true;
        }
        false
    }

    /// Puts back a port's program, or a routed port's guards and host filter, if they were removed.
    fn keep_closed(&mut self, links: &[Link]) {
        for ((port, link), status) in self.ports.iter_mut().zip(links).zip(self.status) {
            let restored = if !port.is_attached(link) {
                Some(port.attach().map(|_| "XDP program"))
            } else if self.is_wire {
                None
            } else {
                let guarded = port.keep_guarded(link);
                guarded
                    .map(|was_missing| {
                        was_missing.then_some("routing rule, filter or nftables table")
                    })
                    .transpose()
            };
            let was_attached = status
                .attached
                .swap(!matches!(restored, Some(Err(_))), Relaxed);
            match restored {
                Some(Ok(what)) => log::warn!(
                    "{}: picket's {what} was removed, and is now back; to hand the port \
                     back, stop picket and run `picket detach`",
                    link.name
                ),
                Some(Err(error)) if was_attached => log::error!("not filtering: {error}"),
                _ => {}
            }
        }
    }

    fn read_host_drops(&mut self) {
        for (port, status) in self.ports.iter_mut().zip(self.status) {
            if let Some((counters, counts)) = status.host_drops.as_ref().zip(port.host_drops()) {
                for (counter, count) in counters.iter().zip(counts) {
                    counter.store(count, Relaxed);
                }
            }
        }
    }

    fn propagate(&mut self, links: &[Link]) {
        for (link, status) in links.iter().zip(self.status) {
            status.carrier.store(link.carrier, Relaxed);
        }
        if !self.is_wire {
            return;
        }
        let carrier = [links[0].carrier, links[1].carrier];
        let wanted = self.propagation.update(carrier, Instant::now());
        let (port, hold) = match (self.held, wanted) {
            (Some(port), wanted) if wanted != Some(port) => (port, false),
            (held, Some(port)) if held.is_none() || links[port].up => (port, true),
            _ => return,
        };
        let (name, other) = (&links[port].name, &links[1 - port].name);
        // A failure is tried again at the next poll.
        if let Err(error) = self.ports[port].hold_down(hold) {
            return log::error!("{error}");
        }
        if hold {
            log::warn!("{other} has no link, so {name} is set down until it has");
        } else {
            log::info!("{other} has a link, so {name} is set up again");
        }
        self.held = hold.then_some(port);
        self.status[port].held_down.store(hold, Relaxed);
    }
}
