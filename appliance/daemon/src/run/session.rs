//! A session runs from binding sockets to the ports until the last worker has stopped. A new one
//! starts when a port's queue count or MTU outgrows the sockets, a removed port returns, or zero-copy
//! mode stops sending.
//!
//! The order of the steps keeps the border closed. All checks come first. Then each port gets an
//! XDP program that drops every frame. From then on, only a worker can forward a frame. Ports that
//! fail open instead leave their traffic to the kernel until the workers are ready.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

use picket_engine::settings::Mode;
use picket_engine::{Setup, Steering};
use picket_netdev::{Ethtool, XdpMode};
use picket_traffic::Recorder;
use picket_xdp::{Bound, Interface, Port, Umem};

use super::{runtime_dir, watchdog};
use crate::clock::Clock;
use crate::dataplane::{
    QueueLayout, Routing, Unjudged, WorkerContext, WorkerInit, WorkerIo, Workers,
};
use crate::events::{EventDispatcher, LogCounts};
use crate::flows::{self, FlowChannels, TombstoneFile};
use crate::links::{BypassKeeper, BypassSwitch, Ending, Monitor};
use crate::lock::lock;
use crate::ports::{Attempt, Claimed, Demand, Plan, Topology};
use crate::reload::Reloader;
use crate::server::{self, CommandContext, Socket};
use crate::shared::{
    BypassStatus, EventBus, NicStatus, Pair, PortStatus, SavedFlows, SharedPolicy, StallCounts,
    StopSignal,
};
use crate::state::DaemonState;
use crate::{Config, Error, Requests, config, cores, metrics, notify, ports, reload};

pub struct Session<'a> {
    pub config: &'a Config,
    pub config_file: &'a Path,
    pub cores: &'a [usize],
    pub requests: &'a Requests,
    pub clock: Clock,
    pub bus: Arc<EventBus>,
    pub flow_log: Arc<LogCounts>,
    pub bypass: BypassStatus,
    /// By the NIC's name.
    pub stalls: Mutex<HashMap<String, Arc<StallCounts>>>,
    pub recorder: Option<&'a Recorder>,
    /// A transmit ring has stalled in zero-copy mode, so later sessions copy.
    pub must_copy: AtomicBool,
}

/// The ports' sockets, with the memory and the sizes that they were made with, and the saved flows.
struct Prepared<'u> {
    umem: &'u Umem,
    plan: &'u Plan,
    bound: Bound<'u>,
    saved: SavedFlows,
}

/// The sockets on which operators reach the daemon.
struct Listeners {
    metrics: Option<metrics::Endpoint>,
    control: Socket,
}

impl Session<'_> {
    pub fn run(&self, reloader: &mut Reloader, attempt: Attempt) -> Result<Ending, Error> {
        let topology = Topology::find(self.config, attempt)?;
        let ending = self.run_on(&topology, reloader);
        // An interface that goes away while it is being bound must not stop the others.
        let has_changed = || {
            Topology::find(self.config, attempt)
                .is_ok_and(|now| now.numbers() != topology.numbers())
        };
        match ending {
            Err(error) if attempt == Attempt::Later && has_changed() => {
                log::warn!("{error}; the interfaces have changed, so binding again");
                Ok(Ending::Rebind)
            }
            other => other,
        }
    }

    fn run_on(&self, topology: &Topology, reloader: &mut Reloader) -> Result<Ending, Error> {
        let interfaces = &topology.nics;
        let mut xdp = self.config.xdp;
        if self.must_copy.load(Relaxed) {
            xdp.zero_copy = Some(false);
        }
        let plan = Plan::new(xdp, Demand::of(self.config, self.cores.len()), interfaces)?;
        plan.wait_for_memory(|| ports::available_memory("MemAvailable"))?;
        let umem = Umem::new(plan.umem)?;
        let mut claimed = Claimed::new(self.config, topology)?;
        let listener = self
            .config
            .metrics
            .address()
            .map(metrics::Endpoint::bind)
            .transpose()?;
        self.config.make_folders()?;
        let _lock = runtime_dir::lock(&self.config.runtime_dir)?;
        let listeners = Listeners {
            metrics: listener,
            control: Socket::listen(&self.config.runtime_dir)?,
        };
        reloader.start_saving();
        let (folder, snapshot) = (&self.config.runtime_dir, reloader.published().snapshot());
        let saved = flows::start_restoring(folder, self.config.side_clusters(), snapshot)
            .map_err(Error::system("start a thread"))?;

        let policy = reloader.published();
        let may_fail_open = self.may_fail_open(policy.mode(), &policy);
        let (mut keeper, switch) = BypassKeeper::new(self.config, &self.bypass, may_fail_open);
        let modes = keeper.attach(&mut claimed)?;
        if ports::queues_changed(&mut claimed.nics) {
            return Ok(Ending::Rebind);
        }
        let options = plan.bind_options(&modes, self.config.workers.spin);
        let bound = picket_xdp::bind(&umem, interfaces, options)?;
        claimed
            .nics
            .iter_mut()
            .try_for_each(ports::advice::log_warnings)?;
        if self.config.mode == config::Mode::Routed
            && self
                .config
                .ports
                .iter()
                .all(|port| port.host_services.is_empty())
        {
            log::info!(
                "the ports reach only the box's routing protocols and ping; to open more, such as \
                 SSH, write `host_services = [\"tcp/22\"]` under a [[port]]"
            );
        }
        let stacking = ports::read_stacking()?;
        claimed.pass_other_vlans(&stacking)?;
        let nics = self.describe(topology, &modes, &bound);
        let ports = ports::describe_ports(self.config, topology, &nics, &stacking);
        let prepared = Prepared {
            umem: &umem,
            plan: &plan,
            bound,
            saved,
        };
        let ending = self.serve(
            &mut claimed,
            (&ports, &nics),
            prepared,
            (keeper, switch),
            &listeners,
            reloader,
        )?;
        for (port, status) in claimed.nics.iter_mut().zip(&nics) {
            if status.transmit_stalled.load(Relaxed) {
                reset_stalled(port, status)?;
            }
            // Nothing would set the port up again when its partner's link returns.
            if ending == Ending::Stopped && self.bypass.is_open() && status.held_down.load(Relaxed)
            {
                port.hold_down(false)?;
            }
        }
        self.must_copy
            .fetch_or(ending == Ending::RebindToCopy, Relaxed);
        Ok(ending)
    }

    fn may_fail_open(&self, mode: Mode, policy: &SharedPolicy) -> bool {
        ports::why_closed(self.config, mode, policy.has_blocks()).is_none()
    }

    /// Logs the mode that each NIC got.
    fn describe(
        &self,
        topology: &Topology,
        modes: &[XdpMode],
        bound: &Bound<'_>,
    ) -> Vec<NicStatus> {
        let describe = |(port, interface): (usize, &Interface)| {
            let Interface {
                name,
                index,
                mtu,
                queues,
                ..
            } = interface;
            let tables = topology.ports_on(port).map(|(on_it, _)| on_it.table);
            let clusters = tables.map(|table| self.config.ports[table].clusters.join(", "));
            log::info!(
                "{name} ({}): {} XDP, {}, MTU {mtu}, queues: {}",
                Vec::from_iter(clusters).join(", "),
                modes[port],
                bound.describe(),
                queues.receive,
            );
            NicStatus {
                name: name.clone(),
                index: *index,
                mode: modes[port],
                socket_mode: bound.socket_mode(),
                probes: bound.sockets[port]
                    .iter()
                    .map(|socket| socket.probe())
                    .collect(),
                is_gone: AtomicBool::new(false),
                attached: AtomicBool::new(true),
                carrier: AtomicBool::new(false),
                held_down: AtomicBool::new(false),
                transmit_stalled: AtomicBool::new(false),
                stalls: lock(&self.stalls).entry(name.clone()).or_default().clone(),
            }
        };
        topology.nics.iter().enumerate().map(describe).collect()
    }

    fn serve(
        &self,
        claimed: &mut Claimed,
        (ports, nics): (&[PortStatus], &[NicStatus]),
        Prepared {
            umem,
            plan,
            bound,
            saved,
        }: Prepared<'_>,
        (mut keeper, mut switch): (BypassKeeper<'_>, BypassSwitch),
        listeners: &Listeners,
        reloader: &mut Reloader,
    ) -> Result<Ending, Error> {
        let queues = Vec::from_iter(claimed.nics.iter().map(|nic| nic.interface().queues));
        let routing = Routing::of(self.config, ports, &claimed.nics, self.cores.len())?;
        let unjudged = Unjudged::new(&self.config.unjudged_vlans, self.cores.len());
        let workers = Workers::new(self.cores, &queues, plan.rings.transmit, routing, unjudged);
        let workers = workers.map_err(Error::system("make the workers' doorbells"))?;
        let mut ios = WorkerIo::partition(&workers, umem, plan.pool, bound.sockets);
        if self.bypass.is_open() {
            // A zero-copy queue receives only into its socket's buffers, even for the kernel.
            ios.iter_mut().for_each(|io| _ = io.finish_round());
        } else {
            // Frames wait in the rings from here on, rather than be lost while the tables are made.
            deliver(claimed, nics)?;
        }
        let first_port = nics.first().map_or("", |nic| &nic.name);
        let setup = engine_setup(self.config, self.cores.len(), &workers.layout, first_port)?;
        let doorbells = Vec::from_iter(workers.handles.iter().map(|handle| &handle.stop.doorbell));
        let channels = FlowChannels::new(
            &doorbells,
            setup.steering.clone(),
            self.config.first_ports().count(),
        );
        let channels = channels.map_err(Error::system("make a doorbell"))?;
        let (dispatcher, observers) = EventDispatcher::new(&self.bus, self.recorder, &setup);
        let (policy, sides) = (reloader.published(), self.config.side_clusters());
        let (archive, folder) = (reloader.archive(), &self.config.runtime_dir);
        let lifetime = setup.settings.timeouts.revoked.into();
        let (tombstone_file, tombstones) =
            TombstoneFile::open(folder, &sides, lifetime, &policy.snapshot());
        let inits = WorkerInit::for_each_worker(
            setup.builders(),
            &saved,
            &tombstones,
            channels.mailboxes,
            observers,
        );
        let pair = (self.config.paired).then(|| Pair::new(self.config.mode, self.clock));
        let state = DaemonState {
            ports,
            nics,
            is_wire: self.config.mode == config::Mode::Wire,
            workers: &workers,
            engines: inits
                .iter()
                .map(|init| init.engine.counters().clone())
                .collect(),
            umem,
            policy: &policy,
            archive: &archive,
            bypass: &self.bypass,
            clock: self.clock,
            flow_log: &self.flow_log,
            recorder: self.recorder,
            pair: pair.as_ref(),
            tap: &channels.tap,
            saving_fails: AtomicBool::new(false),
            delivering: AtomicBool::new(false),
        };
        let context = CommandContext {
            state: &state,
            tables: &channels.tables,
            bus: &self.bus,
            sides: &sides,
            requests: self.requests,
            metrics: listeners.metrics.as_ref(),
        };
        let new_signal = || StopSignal::new().map_err(Error::system("make a doorbell"));
        let signals = [
            new_signal()?,
            new_signal()?,
            new_signal()?,
            new_signal()?,
            new_signal()?,
        ];
        let [
            stop_metrics,
            stop_control,
            stop_events,
            stop_watchdog,
            stop_links,
        ] = &signals;

        let chose_zero_copy = bound.zero_copy && self.config.xdp.zero_copy.is_none();
        thread::scope(|scope| {
            let handles = workers.handles.iter().map(|handle| &handle.stop);
            let guards: Vec<_> = handles
                .chain(&signals)
                .map(StopSignal::set_on_drop)
                .collect();
            if let Some(listener) = &listeners.metrics {
                spawn(scope, "metrics", || {
                    metrics::serve(
                        listener,
                        stop_metrics,
                        &state,
                        self.config.metrics.max_rules.0,
                    )
                })?;
            }
            spawn(scope, "control", || {
                server::serve(&listeners.control, stop_control, &context)
            })?;
            spawn(scope, "events", || dispatcher.run(&sides, stop_events))?;
            spawn(scope, "saver", || {
                channels
                    .saver
                    .run(folder, &sides, tombstone_file, &state.saving_fails)
            })?;

            self.start_workers(scope, ios, inits, &state)?;
            if self.bypass.is_open() {
                deliver(claimed, nics)?;
            }
            // Freed here, so that no worker spends time on it.
            drop(saved);

            let monitor = spawn(scope, "links", || {
                let monitor = Monitor::new(
                    self.config,
                    claimed,
                    (ports, nics),
                    bound.max_mtu,
                    chose_zero_copy,
                    state.pair,
                );
                let ending = monitor.run(stop_links, &workers, &mut keeper);
                drop(stop_links.set_on_drop());
                self.requests.doorbell.ring();
                keeper.finish(claimed);
                ending
            })?;
            spawn(scope, "watchdog", || {
                watchdog::feed(&workers, stop_watchdog)
            })?;
            self.report_ready(&state);

            let is_done = || self.requests.is_stopping() || stop_links.is_set();
            let reread = || self.config.reread(self.config_file);
            let policy = state.policy;
            // Dropping this lets the links thread end.
            let set_bypass =
                move |mode| switch.set(self.may_fail_open(mode, policy), &stop_links.doorbell);
            reloader.follow(self.requests, reread, set_bypass, is_done, || {
                workers.wake_all()
            });
            if self.requests.is_stopping() {
                notify::stopping();
            }
            drop(guards);
            monitor
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Returns once every worker is moving frames.
    fn start_workers<'scope, 'u: 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        ios: Vec<WorkerIo<'scope, 'u>>,
        inits: Vec<WorkerInit<'u>>,
        state: &DaemonState<'scope, 'u>,
    ) -> Result<(), Error> {
        let context = WorkerContext {
            policy: state.policy,
            clock: self.clock,
            spin: self.config.workers.spin,
            // The kernel and the daemon's other threads need a core that no worker keeps busy.
            linger: self.config.workers.spin_under_load
                && self.config.workers.repeated_core().is_none()
                && self.cores.len() < cores::available().len(),
            pair: state.pair,
        };
        let (report, reports) = mpsc::channel();
        for (number, (io, init)) in ios.into_iter().zip(inits).enumerate() {
            let report = report.clone();
            spawn(scope, &format!("worker-{number}"), move || {
                context.run(io, init, report)
            })?;
        }
        drop(report);
        // Each worker sends an error, or drops its sender once it is ready.
        reports.recv().map_or(Ok(()), Err)
    }

    fn report_ready(&self, state: &DaemonState<'_, '_>) {
        // A failure has been logged, and is no reason to stop forwarding.
        let _ = state.archive.flush();
        reload::log_mode(state.policy.mode());
        state.delivering.store(true, Relaxed);
        log::info!("ready, with workers on cores {:?}", self.cores);
        notify::ready();
    }
}

/// Starts handing each queue's frames to its socket.
fn deliver(claimed: &Claimed, nics: &[NicStatus]) -> Result<(), Error> {
    for (nic, status) in claimed.nics.iter().zip(nics) {
        for (queue, socket) in (0..nic.interface().queues.receive).zip(&status.probes) {
            nic.deliver(queue, socket)?;
        }
    }
    Ok(())
}

fn engine_setup(
    config: &Config,
    workers: usize,
    layout: &QueueLayout,
    first_port: &str,
) -> Result<Setup, Error> {
    let random = || getrandom::u64().map_err(Error::system("get random numbers"));
    let mut secret = [0; 8];
    for word in &mut secret {
        *word = random()?;
    }
    let like_the_nic = Ethtool::open()
        .and_then(|ethtool| ethtool.rss(first_port))
        .ok()
        .and_then(|rss| {
            let owners = rss.table.iter().map(|&queue| layout.worker_of(0, queue));
            Steering::rss(&rss.key, &owners.collect::<Vec<_>>(), workers)
        });
    Ok(Setup {
        settings: config.settings(),
        workers,
        sides: config.first_ports().count(),
        steering: match like_the_nic {
            Some(steering) => steering,
            None => Steering::even(workers, random()?),
        },
        secret,
    })
}

/// Counts what a stalled port's closed sockets never sent. Setting the link down and up then makes
/// the driver reset its queues, which new sockets alone would not.
fn reset_stalled(port: &mut Port, status: &NicStatus) -> Result<(), Error> {
    let unsent = status
        .probes
        .iter()
        .map(|probe| probe.transmit_progress().unfinished);
    status.stalls.abandoned.fetch_add(unsent.sum(), Relaxed);
    port.hold_down(true)?;
    Ok(port.hold_down(false)?)
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>, Error> {
    let thread = thread::Builder::new().name(name.into());
    thread
        .spawn_scoped(scope, work)
        .map_err(Error::system("start a thread"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The engine reserves room for each side, and nothing could use that of a side with no port.
    #[test]
    fn ports_that_share_a_side_are_one_side_to_the_engine() {
        let port =
            |(at, cluster)| format!("[[port]]\ninterface = 'eth{at}'\ncluster = '{cluster}'\n");
        let ports = String::from_iter((1..).zip(["east", "west", "east", "west"]).map(port));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            format!("policy = 'policy'\nmode = 'routed'\n{ports}"),
        )
        .unwrap();
        let config = Config::load(file.path()).unwrap();
        let setup = engine_setup(&config, 1, &QueueLayout::new(1, []), "no such port");
        assert_eq!(setup.unwrap().sides, 2);
    }
}
