//! The second half of a session: starting the workers and the threads around them, and stopping them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};

use picket_xdp::{Bound, Umem};

use super::engine_setup::engine_setup;
use super::session::Session;
use super::watchdog;
use crate::dataplane::{Routing, Unjudged, WorkerContext, WorkerInit, WorkerIo, Workers};
use crate::events::EventDispatcher;
use crate::flows::{FlowChannels, TombstoneFile};
use crate::links::{BypassKeeper, BypassSwitch, Ending, Monitor};
use crate::ports::{Claimed, Plan};
use crate::reload::Reloader;
use crate::server::{self, CommandContext, Socket};
use crate::shared::{NicStatus, Pair, PortStatus, SavedFlows, StopSignal};
use crate::state::DaemonState;
use crate::{Error, config, cores, metrics, notify, reload};

/// The ports' sockets, with the memory and the sizes that they were made with, and the saved flows.
pub struct Prepared<'u> {
    pub umem: &'u Umem,
    pub plan: &'u Plan,
    pub bound: Bound<'u>,
    pub saved: SavedFlows,
}

/// The sockets on which operators reach the daemon.
pub struct Listeners {
    pub metrics: Option<metrics::Endpoint>,
    pub control: Socket,
}

impl Session<'_> {
    pub fn serve(
        &self,
        claimed: &mut Claimed,
        (ports, nics): (&[PortStatus], &[NicStatus]),
        Prepared {
            umem,
            plan,
            bound,
            saved,
        }: Prepared<'_>,
        (mut keeper, mut switch): (BypassKeeper<'_>, BypassSwitch<'_>),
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
