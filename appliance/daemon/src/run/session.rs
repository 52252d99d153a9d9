//! A session runs from binding sockets to the ports until the last worker has stopped. A new one
//! starts when a port's queue count or MTU outgrows the sockets.
//!
//! The order of the steps keeps the border closed. All checks come first. Then each port gets an
//! XDP program that drops every frame. From then on, only a worker can forward a frame.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

use picket_engine::settings::Mode;
use picket_engine::{Setup, Steering};
use picket_netdev::{Ethtool, XdpMode};
use picket_xdp::{BindOptions, Bound, Interface, Port, Umem};

use super::{runtime_dir, watchdog};
use crate::clock::Clock;
use crate::dataplane::{Routing, WorkerContext, WorkerInit, WorkerIo, Workers};
use crate::events::{EventDispatcher, LogCounts};
use crate::flows::{self, FlowChannels};
use crate::links::{Ending, Monitor};
use crate::reload::Reloader;
use crate::server::{self, CommandContext, Socket};
use crate::shared::{EventBus, Pair, PortStatus, StopSignal};
use crate::state::DaemonState;
use crate::{Config, Error, Requests, metrics, notify, ports};

pub struct Session<'a> {
    pub config: &'a Config,
    pub cores: &'a [usize],
    pub requests: &'a Requests,
    pub clock: Clock,
    pub bus: Arc<EventBus>,
    pub flow_log: Arc<LogCounts>,
}

/// The sockets on which operators reach the daemon.
struct Listeners {
    metrics: Option<TcpListener>,
    control: Socket,
}

impl Session<'_> {
    pub fn run(&self, reloader: &mut Reloader) -> Result<Ending, Error> {
        let interfaces = ports::find(self.config)?;
        let umem = Umem::new(
            ports::buffers(self.config, self.cores.len(), &interfaces),
            &interfaces,
        )?;
        let mut ports = ports::claim(self.config.mode, &interfaces)?;
        let listener = self
            .config
            .metrics
            .address()
            .map(metrics::listen)
            .transpose()?;
        self.config.make_folders()?;
        let _lock = runtime_dir::lock(&self.config.runtime_dir)?;
        let listeners = Listeners {
            metrics: listener,
            control: Socket::listen(&self.config.runtime_dir)?,
        };
        reloader.start_saving();

        let modes = ports::close(&mut ports)?;
        let options = BindOptions {
            ring_size: self.config.xdp.ring_size.0,
            zero_copy: self.config.xdp.zero_copy
                && modes.iter().all(|mode| *mode == XdpMode::Native),
            busy_poll: self.config.workers.spin,
        };
        let bound = picket_xdp::bind(&umem, &interfaces, options)?;
        ports.iter_mut().try_for_each(ports::advise)?;
        let status = self.describe(&interfaces, &modes, &bound);
        self.serve(&mut ports, &status, &umem, bound, &listeners, reloader)
    }

    /// Reports the mode that each port got.
    fn describe(
        &self,
        interfaces: &[Interface],
        modes: &[XdpMode],
        bound: &Bound<'_>,
    ) -> Vec<PortStatus> {
        let socket_mode = if bound.zero_copy { "zero-copy" } else { "copy" };
        let polling = if bound.busy_poll {
            ", busy polling"
        } else {
            ""
        };
        let describe = |(
            port,
            Interface {
                name, mtu, queues, ..
            },
        ): (usize, &Interface)| {
            log::info!(
                "{name} ({}): {} XDP, {socket_mode} mode{polling}, MTU {mtu}, queues: {}",
                self.config.ports[port].clusters.join(", "),
                modes[port],
                queues.receive,
            );
            let probes = bound.sockets[port]
                .iter()
                .map(|socket| socket.probe())
                .collect();
            PortStatus::new(
                name,
                self.config.side_of(port),
                modes[port],
                socket_mode,
                probes,
            )
        };
        interfaces.iter().enumerate().map(describe).collect()
    }

    fn serve<'u>(
        &self,
        ports: &mut [Port],
        status: &[PortStatus],
        umem: &'u Umem,
        bound: Bound<'u>,
        listeners: &Listeners,
        reloader: &mut Reloader,
    ) -> Result<Ending, Error> {
        let queues: Vec<_> = ports.iter().map(|port| port.interface().queues).collect();
        let routing = Routing::of(self.config, ports, self.cores.len())?;
        let workers = Workers::new(self.cores, &queues, self.config.xdp.ring_size.0, routing);
        let workers = workers.map_err(Error::system("make the workers' doorbells"))?;
        let ios = WorkerIo::partition(&workers, umem, bound.sockets);
        // Frames wait in the rings from here on, rather than be lost while the tables are made.
        for (port, socket) in ios.iter().flat_map(WorkerIo::sockets) {
            ports[*port].deliver_to(socket)?;
        }
        let setup = self.setup(&workers, ports[0].interface())?;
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
        let inits =
            WorkerInit::for_each_worker(setup.builders(), saved, channels.mailboxes, observers);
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
            mode: self.config.settings().enforcement.mode,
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
                channels.saver.run(folder, &sides, &state.saving_fails)
            })?;

            self.start_workers(scope, ios, inits, &state)?;

            let monitor = Monitor::new(ports, status, bound.max_mtu, state.pair);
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
            reloader.follow(self.requests, is_done, || workers.wake_all());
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
        if state.mode == Mode::Audit {
            log::warn!("audit mode: what policy denies is reported, and forwarded");
        }
        state.delivering.store(true, Relaxed);
        log::info!("ready, with workers on cores {:?}", self.cores);
        notify::ready();
    }

    fn setup(&self, workers: &Workers<'_>, first_port: &Interface) -> Result<Setup, Error> {
        let random = || getrandom::u64().map_err(Error::system("get random numbers"));
        let mut secret = [0; 8];
        for word in &mut secret {
            *word = random()?;
        }
        let count = self.cores.len();
        let like_the_nic = Ethtool::open()
            .and_then(|ethtool| ethtool.rss(&first_port.name))
            .ok()
            .and_then(|rss| {
                let owners = rss
                    .table
                    .iter()
                    .map(|&queue| workers.layout.worker_of(0, queue));
                Steering::rss(&rss.key, &owners.collect::<Vec<_>>(), count)
            });
        Ok(Setup {
            settings: self.config.settings(),
            workers: count,
            sides: workers.ports,
            steering: match like_the_nic {
                Some(steering) => steering,
                None => Steering::even(count, random()?),
            },
            secret,
        })
    }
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
