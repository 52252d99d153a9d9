//! A session runs from binding sockets to the ports until the last worker has stopped. A new one
//! starts when a port's queue count or MTU outgrows the sockets, or zero-copy mode stops sending.
//!
//! The order of the steps keeps the border closed. All checks come first. Then each port gets an
//! XDP program that drops every frame. From then on, only a worker can forward a frame.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

use picket_engine::{Setup, Steering};
use picket_netdev::{Ethtool, XdpMode};
use picket_xdp::{Bound, Interface, Port, Umem};

use super::{runtime_dir, watchdog};
use crate::clock::Clock;
use crate::dataplane::{QueueLayout, Routing, WorkerContext, WorkerInit, WorkerIo, Workers};
use crate::events::{EventDispatcher, LogCounts};
use crate::flows::{self, FlowChannels, TombstoneFile};
use crate::links::{Ending, Monitor};
use crate::ports::{Demand, Plan};
use crate::reload::Reloader;
use crate::server::{self, CommandContext, Socket};
use crate::shared::{EventBus, Pair, PortStatus, StallCounts, StopSignal};
use crate::state::DaemonState;
use crate::{Config, Error, Requests, config, metrics, notify, ports, reload};

pub struct Session<'a> {
    pub config: &'a Config,
    pub config_file: &'a Path,
    pub cores: &'a [usize],
    pub requests: &'a Requests,
    pub clock: Clock,
    pub bus: Arc<EventBus>,
    pub flow_log: Arc<LogCounts>,
    /// By port.
    pub stalls: Vec<Arc<StallCounts>>,
    /// A transmit ring has stalled in zero-copy mode, so later sessions copy.
    pub must_copy: AtomicBool,
}

/// The ports' sockets, with the memory and the sizes that they were made with.
struct Sockets<'u> {
    umem: &'u Umem,
    plan: &'u Plan,
    bound: Bound<'u>,
}

/// The sockets on which operators reach the daemon.
struct Listeners {
    metrics: Option<metrics::Endpoint>,
    control: Socket,
}

impl Session<'_> {
    pub fn run(&self, reloader: &mut Reloader) -> Result<Ending, Error> {
        let interfaces = ports::find(self.config)?;
        let mut xdp = self.config.xdp;
        if self.must_copy.load(Relaxed) {
            xdp.zero_copy = Some(false);
        }
        let plan = Plan::new(xdp, Demand::of(self.config, self.cores.len()), &interfaces)?;
        plan.wait_for_memory(|| ports::available_memory("MemAvailable"))?;
        let umem = Umem::new(plan.umem)?;
        let mut ports = ports::claim(self.config, &interfaces)?;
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

        let modes = ports::attach(&mut ports)?;
        if ports::queues_changed(&mut ports) {
            return Ok(Ending::Rebind);
        }
        let options = plan.bind_options(&modes, self.config.workers.spin);
        let bound = picket_xdp::bind(&umem, &interfaces, options)?;
        ports.iter_mut().try_for_each(ports::advice::log_warnings)?;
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
        let status = self.describe(&interfaces, &modes, &bound);
        let sockets = Sockets {
            umem: &umem,
            plan: &plan,
            bound,
        };
        let ending = self.serve(&mut ports, &status, sockets, &listeners, reloader)?;
        for (port, status) in ports.iter_mut().zip(&status) {
            if status.transmit_stalled.load(Relaxed) {
                reset_stalled(port, status)?;
            }
        }
        self.must_copy
            .fetch_or(ending == Ending::RebindToCopy, Relaxed);
        Ok(ending)
    }

    /// Logs the mode that each port got.
    fn describe(
        &self,
        interfaces: &[Interface],
        modes: &[XdpMode],
        bound: &Bound<'_>,
    ) -> Vec<PortStatus> {
        let describe = |(port, interface): (usize, &Interface)| {
            let Interface {
                name,
                index,
                mtu,
                queues,
                ..
            } = interface;
            log::info!(
                "{name} ({}): {} XDP, {}, MTU {mtu}, queues: {}",
                self.config.ports[port].clusters.join(", "),
                modes[port],
                bound.describe(),
                queues.receive,
            );
            PortStatus {
                name: name.clone(),
                index: *index,
                side: self.config.side_of(port),
                mode: modes[port],
                socket_mode: bound.socket_mode(),
                probes: bound.sockets[port]
                    .iter()
                    .map(|socket| socket.probe())
                    .collect(),
                attached: AtomicBool::new(true),
                carrier: AtomicBool::new(false),
                held_down: AtomicBool::new(false),
                transmit_stalled: AtomicBool::new(false),
                stalls: self.stalls[port].clone(),
                host_drops: (self.config.mode == config::Mode::Routed).then(Default::default),
            }
        };
        interfaces.iter().enumerate().map(describe).collect()
    }

    fn serve(
        &self,
        ports: &mut [Port],
        status: &[PortStatus],
        Sockets { umem, plan, bound }: Sockets<'_>,
        listeners: &Listeners,
        reloader: &mut Reloader,
    ) -> Result<Ending, Error> {
        let queues: Vec<_> = ports.iter().map(|port| port.interface().queues).collect();
        let routing = Routing::of(self.config, ports, self.cores.len())?;
        let workers = Workers::new(self.cores, &queues, plan.rings.transmit, routing);
        let workers = workers.map_err(Error::system("make the workers' doorbells"))?;
        let ios = WorkerIo::partition(&workers, umem, plan.pool, bound.sockets);
        // Frames wait in the rings from here on, rather than be lost while the tables are made.
        for (port, socket) in ios.iter().flat_map(WorkerIo::sockets) {
            ports[*port].deliver_to(socket)?;
        }
        let first_port = &ports[0].interface().name;
        let setup = engine_setup(self.config, self.cores.len(), &workers.layout, first_port)?;
        let doorbells = Vec::from_iter(workers.handles.iter().map(|handle| &handle.stop.doorbell));
        let channels = FlowChannels::new(
            &doorbells,
            setup.steering.clone(),
            self.config.first_ports().count(),
        );
        let channels = channels.map_err(Error::system("make a doorbell"))?;
        let (dispatcher, observers) = EventDispatcher::new(&self.bus, self.cores.len());
        let (policy, sides) = (reloader.published(), self.config.side_clusters());
        let (archive, folder) = (reloader.archive(), &self.config.runtime_dir);
        let saved =
            (channels.tables).partition(&flows::restore(folder, &sides, &policy.snapshot()));
        let lifetime = setup.settings.timeouts.revoked.into();
        let (tombstone_file, tombstones) =
            TombstoneFile::open(folder, &sides, lifetime, &policy.snapshot());
        let inits = WorkerInit::for_each_worker(
            setup.builders(),
            saved,
            &tombstones,
            channels.mailboxes,
            observers,
        );
        let pair = (self.config.paired).then(|| Pair::new(self.config.mode, self.clock));
        let state = DaemonState {
            ports: status,
            workers: &workers,
            engines: inits
                .iter()
                .map(|init| init.engine.counters().clone())
                .collect(),
            umem,
            policy: &policy,
            archive: &archive,
            clock: self.clock,
            flow_log: &self.flow_log,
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

            let chose_zero_copy = bound.zero_copy && self.config.xdp.zero_copy.is_none();
            let monitor = Monitor::new(ports, status, bound.max_mtu, chose_zero_copy, state.pair);
            let monitor = spawn(scope, "links", || {
                let ending = monitor.run(stop_links, &workers);
                drop(stop_links.set_on_drop());
                self.requests.doorbell.ring();
                ending
            })?;
            spawn(scope, "watchdog", || {
                watchdog::feed(&workers, stop_watchdog)
            })?;
            self.report_ready(&state);

            let is_done = || self.requests.is_stopping() || stop_links.is_set();
            let reread = || self.config.reread(self.config_file);
            reloader.follow(self.requests, reread, is_done, || workers.wake_all());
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
fn reset_stalled(port: &mut Port, status: &PortStatus) -> Result<(), Error> {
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
