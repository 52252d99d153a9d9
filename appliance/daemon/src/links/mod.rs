//! Watches the ports while frames move: their links, their settings, their transmit rings, and
//! picket's program on them.
//!
//! It has a thread of its own, so that a long reload does not delay the reaction to a failed link.

mod bypass;
mod presence;
mod propagation;
mod stall;
mod wire;

use std::mem;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use picket_netdev::{Events, Link, Stacking, Topic};
use picket_xdp::{Port, Sleeper};

pub use self::bypass::{BypassKeeper, BypassSwitch};
use self::presence::Presence;
use self::stall::StallDetector;
use self::wire::NicPair;
use crate::config::Mode;
use crate::dataplane::Workers;
use crate::ports::Claimed;
use crate::shared::{NicStatus, Pair, PortStatus, StopSignal};
use crate::{Config, Error, ports};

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
    /// A port no longer fits the sockets that are bound to it, or needs some.
    Rebind,
    /// A port stopped sending in a zero-copy mode that picket chose itself.
    RebindToCopy,
}

pub struct Monitor<'a> {
    claimed: &'a mut Claimed,
    ports: &'a [PortStatus],
    nics: &'a [NicStatus],
    /// The largest MTU that the sockets carry.
    max_mtu: u32,
    /// Routed ports fail one by one, and need not have equal MTUs.
    is_wire: bool,
    /// None in routed mode.
    nic_pairs: Vec<NicPair>,
    presence: Presence<'a>,
    /// By NIC.
    mtus: Vec<Option<u32>>,
    pair: Option<&'a Pair>,
    can_fall_back_to_copy: bool,
    /// By NIC, then by queue.
    stall_detectors: Vec<Vec<StallDetector>>,
    stalls_checked: Instant,
}

impl<'a> Monitor<'a> {
    pub fn new(
        config: &'a Config,
        claimed: &'a mut Claimed,
        (ports, nics): (&'a [PortStatus], &'a [NicStatus]),
        max_mtu: u32,
        can_fall_back_to_copy: bool,
        pair: Option<&'a Pair>,
    ) -> Self {
        let is_wire = config.mode == Mode::Wire;
        let pairs = if is_wire { nics.len() / 2 } else { 0 };
        Self {
            mtus: Vec::from_iter(claimed.nics.iter().map(|nic| Some(nic.interface().mtu))),
            is_wire,
            claimed,
            ports,
            nics,
            max_mtu,
            nic_pairs: (0..pairs).map(|_| NicPair::new()).collect(),
            presence: Presence::new(config, ports, nics),
            pair,
            can_fall_back_to_copy,
            stall_detectors: Vec::from_iter(
                (nics.iter()).map(|nic| vec![StallDetector::default(); nic.probes.len()]),
            ),
            stalls_checked: Instant::now(),
        }
    }

    /// In routed mode it also keeps `workers` supplied with the kernel's routes and neighbours.
    pub fn run(
        self,
        stop: &StopSignal,
        workers: &Workers<'_>,
        bypass: &mut BypassKeeper<'_>,
    ) -> Result<Ending, Error> {
        match &workers.routing {
            Some(routing) => {
                routing.follow_during(|| workers.wake_all(), || self.watch(stop, bypass))
            }
            None => self.watch(stop, bypass),
        }
    }

    fn watch(mut self, stop: &StopSignal, bypass: &mut BypassKeeper<'_>) -> Result<Ending, Error> {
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
            bypass.poll(self.claimed);
            let outcome = self.look();
            let is_failing = outcome.is_err();
            match outcome {
                Ok(Some(ending)) => return Ok(ending),
                Err(error @ Error::PortRemoved { .. }) => return Err(error),
                // Frames are still being judged, so the daemon goes on.
                Err(error) if !was_failing => {
                    log::error!("not watching the links for now: {error}")
                }
                _ => {}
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

    /// Reads the state of every interface once, and acts on it.
    fn look(&mut self) -> Result<Option<Ending>, Error> {
        let links = self.read_nics()?;
        let stacked = self.claimed.stacked.iter_mut();
        let stacked = stacked.map(|port| port.as_mut().map_or(Ok(None), |it| present(it.link())));
        let stacked = stacked.collect::<Result<Vec<_>, _>>()?;
        let stacking = ports::read_stacking()?;
        let is_present = self.follow_ports(&links, &stacked, &stacking);
        if self.has_outgrown_sockets(&links) {
            return Ok(Some(Ending::Rebind));
        }
        self.keep_closed(&links, &stacked);
        self.read_host_drops();
        for (at, pair) in self.nic_pairs.iter_mut().enumerate() {
            let both = 2 * at..2 * at + 2;
            let nics = &mut self.claimed.nics[both.clone()];
            pair.propagate(nics, &self.nics[both.clone()], &links[both]);
        }
        if self.presence.needs_new_sockets(&is_present, &stacking) {
            return Ok(Some(Ending::Rebind));
        }
        let is_broken = |pair: &[Option<Link>]| pair.iter().any(Option::is_none);
        if let Some(gone) = links.iter().position(Option::is_none)
            && self.is_wire
            && links.chunks(2).all(is_broken)
        {
            let name = self.nics[gone].name.clone();
            return Err(Error::PortRemoved { name });
        }
        if self.find_stalls() && self.can_fall_back_to_copy {
            log::warn!("falling back from zero-copy to copy mode until picket restarts");
            return Ok(Some(Ending::RebindToCopy));
        }
        self.claimed.pass_other_vlans(&stacking)?;
        Ok(None)
    }

    /// `None` for a NIC that was removed, even if it has come back since.
    fn read_nics(&mut self) -> Result<Vec<Option<Link>>, Error> {
        let read = |(nic, status): (&mut Port, &NicStatus)| {
            let link = present(nic.link())?;
            if link.is_none() || status.probes.iter().any(|probe| probe.was_unbound()) {
                status.is_gone.store(true, Relaxed);
                status.held_down.store(false, Relaxed);
                status.attached.store(true, Relaxed);
            }
            let link = link.filter(|_| !status.is_gone.load(Relaxed));
            let has_carrier = link.as_ref().is_some_and(|link| link.carrier);
            status.carrier.store(has_carrier, Relaxed);
            Ok(link)
        };
        self.claimed
            .nics
            .iter_mut()
            .zip(self.nics)
            .map(read)
            .collect()
    }

    /// Publishes each port's link and active NICs, and returns which ports' interfaces remain.
    fn follow_ports(
        &self,
        links: &[Option<Link>],
        stacked: &[Option<Link>],
        stacking: &Stacking,
    ) -> Vec<bool> {
        let follow = |(port, stacked): (&PortStatus, &Option<Link>)| {
            let link = match port.nics[..] {
                [nic] if !port.is_stacked() => links[nic].as_ref(),
                _ => stacked.as_ref(),
            };
            port.choose_nics(self.nics, stacking);
            (port.carrier).store(link.is_some_and(|link| link.carrier), Relaxed);
            // A member of a wire that waits for its partner has no sockets, and so no link here.
            link.is_some() || (self.is_wire && port.nics.is_empty())
        };
        self.ports.iter().zip(stacked).map(follow).collect()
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
        for (port, detectors) in self.nics.iter().zip(&mut self.stall_detectors) {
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
            let is_gone = |nic: usize| self.nics[nic].is_gone.load(Relaxed);
            let nics = self.claimed.nics.iter_mut().zip(self.nics).enumerate();
            for (_, (port, status)) in nics.filter(|(at, _)| !is_gone(*at) && !is_gone(at ^ 1)) {
                status.held_down.store(held, Relaxed);
                if let Err(error) = port.hold_down(held) {
                    log::error!("{error}");
                }
            }
        };
        hold_down(true);
        Sleeper::new(&stop.doorbell, []).sleep(BOUNCE);
        hold_down(false);
        self.nic_pairs.fill_with(NicPair::new);
    }

    fn has_outgrown_sockets(&mut self, links: &[Option<Link>]) -> bool {
        let nics = self.claimed.nics.iter_mut().zip(links);
        if ports::queues_changed(nics.filter_map(|(nic, link)| link.as_ref().map(|_| nic))) {
            return true;
        }
        let mtus = Vec::from_iter(links.iter().map(|link| Some(link.as_ref()?.mtu)));
        if mem::replace(&mut self.mtus, mtus) == self.mtus {
            return false;
        }
        let Some(Link { name, mtu, .. }) = links.iter().flatten().max_by_key(|link| link.mtu)
        else {
            return false;
        };
        let suits_zero_copy = self.claimed.nics.iter().zip(&self.mtus).all(|(nic, mtu)| {
            mtu.is_none_or(|mtu| nic.interface().driver.defaults_to_zero_copy(mtu))
        });
        let equal_mtus = links.chunks(2).try_for_each(|pair| match pair {
            [Some(one), Some(other)] if self.is_wire => {
                ports::equal_mtus((&one.name, one.mtu), (&other.name, other.mtu))
            }
            _ => Ok(()),
        });
        if let Err(error) = equal_mtus.and_then(|()| Ok(picket_xdp::check_mtu(name, *mtu)?)) {
            log::warn!("{error}");
        } else if *mtu > self.max_mtu || (self.can_fall_back_to_copy && !suits_zero_copy) {
            log::warn!("the MTU rose to {mtu}; binding again");
            return true;
        }
        false
    }

    /// Puts back a NIC's program, or a routed port's guards and host filter, if they were removed.
    fn keep_closed(&mut self, links: &[Option<Link>], stacked: &[Option<Link>]) {
        let guards =
            |was_missing: bool| was_missing.then_some("routing rule, filter or nftables table");
        for ((nic, link), status) in self.claimed.nics.iter_mut().zip(links).zip(self.nics) {
            let Some(link) = link else { continue };
            let restored = if !nic.is_attached(link) {
                nic.attach().map(|_| Some("XDP program"))
            } else if nic.check_tags(link).is_err() {
                nic.attach().map(|_| Some("setting that keeps VLAN tags"))
            } else {
                nic.keep_guarded(link).map(guards)
            };
            report_restored(&link.name, restored, &status.attached);
        }
        let ports = self.claimed.stacked.iter_mut().zip(stacked);
        for ((port, link), status) in ports.zip(self.ports) {
            match port.as_mut().zip(link.as_ref()) {
                Some((port, link)) => {
                    let restored = port.keep_guarded(link).map(guards);
                    report_restored(&link.name, restored, &status.is_guarded);
                }
                None => status.is_guarded.store(true, Relaxed),
            }
        }
    }

    fn read_host_drops(&mut self) {
        for (stacked, status) in self.claimed.stacked.iter_mut().zip(self.ports) {
            let counts = match (stacked, &status.nics[..]) {
                (Some(port), _) => port.host_drops(),
                (None, &[nic]) => self.claimed.nics[nic].host_drops(),
                _ => None,
            };
            if let Some((counters, counts)) = status.host_drops.as_ref().zip(counts) {
                for (counter, count) in counters.iter().zip(counts) {
                    counter.store(count, Relaxed);
                }
            }
        }
    }
}

/// `None` if the interface is gone.
fn present(link: Result<Link, picket_xdp::Error>) -> Result<Option<Link>, Error> {
    match link {
        Err(picket_xdp::Error::NoInterface { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// `restored` names what was put back, if anything was. `is_closed` records whether that worked.
fn report_restored(
    name: &str,
    restored: Result<Option<&str>, picket_xdp::Error>,
    is_closed: &AtomicBool,
) {
    let was_closed = is_closed.swap(restored.is_ok(), Relaxed);
    match restored {
        Ok(Some(what)) => log::warn!(
            "{name}: picket's {what} was removed, and is now back; to hand the port back, stop \
             picket and run `picket detach`"
        ),
        Err(error) if was_closed => log::error!("not filtering: {error}"),
        _ => {}
    }
}
