//! One binding of sockets to the ports, from claiming them until the last worker has stopped.
//!
//! The order keeps the border closed. Everything that can be checked is checked first; then the
//! ports get a program that drops; and from then on a frame can leave only through a worker.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

use picket_engine::settings::Mode;
use picket_engine::{Setup, Steering};
use picket_xdp::{BindOptions, Bound, Ethtool, Interface, Port, Umem, XdpMode};

use crate::clock::Clock;
use crate::control::{self, Services, Socket};
use crate::events::{Feed, LogCounts, Relay};
use crate::flows::{self, Wiring};
use crate::links::{Ending, Monitor};
use crate::metrics::{self, ListedRules, Sources};
use crate::pair::Pair;
use crate::reload::Reloader;
use crate::routing::Routing;
use crate::shift::Shift;
use crate::status::PortStatus;
use crate::worker::{Crew, Duty, Kit, Station};
use crate::{Config, Error, Requests, notify, ports, runtime};

pub struct Session<'a> {
    pub config: &'a Config,
    pub cores: &'a [usize],
    pub requests: &'a Requests,
    pub clock: Clock,
    pub feed: Arc<Feed>,
    pub flow_log: Arc<LogCounts>,
}

/// Where operators reach the daemon.
struct Doors {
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
        let _claim = runtime::claim(&self.config.runtime_dir)?;
        let doors = Doors {
            metrics: listener,
            control: Socket::listen(&self.config.runtime_dir)?,
        };
        reloader.keep();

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
        self.serve(&mut ports, &status, &umem, bound, &doors, reloader)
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
        doors: &Doors,
        reloader: &mut Reloader,
    ) -> Result<Ending, Error> {
        let queues: Vec<_> = ports.iter().map(|port| port.interface().queues).collect();
        let routing = Routing::of(self.config, ports)?;
        let crew = Crew::new(self.cores, &queues, self.config.xdp.ring_size.0, routing);
        let crew = crew.map_err(Error::system("make the workers' doorbells"))?;
        let stations = Station::deal(&crew, umem, bound.sockets);
        // Frames wait in the rings from here on, rather than be lost while the tables are made.
        for (port, socket) in stations.iter().flat_map(Station::sockets) {
            ports[*port].deliver_to(socket)?;
        }
        let setup = self.setup(&crew, ports[0].interface())?;
        let bells = Vec::from_iter(crew.posts.iter().map(|post| &post.shift.doorbell));
        let wiring = Wiring::new(&bells, setup.steering.clone());
        let wiring = wiring.map_err(Error::system("make a doorbell"))?;
        let (relay, observers) = Relay::new(&self.feed, self.cores.len());
        let (policy, sides) = (reloader.published(), self.config.side_clusters());
        let folder = &self.config.runtime_dir;
        let saved = (wiring.tables).deal(&flows::restore(folder, &sides, &policy.snapshot()));
        let kits = Kit::deal(setup.builders(), saved, wiring.desks, observers);
        let pair = (self.config.paired).then(|| Pair::new(self.config.mode, self.clock));
        let sources = Sources {
            ports: status,
            crew: &crew,
            engines: kits
                .iter()
                .map(|kit| kit.engine.counters().clone())
                .collect(),
            umem,
            policy: &policy,
            listed_rules: ListedRules::new(self.config.metrics.max_rules.0),
            mode: self.config.settings().enforcement.mode,
            clock: self.clock,
            flow_log: &self.flow_log,
            pair: pair.as_ref(),
            tap: &wiring.tap,
            saving_fails: AtomicBool::new(false),
            delivering: AtomicBool::new(false),
        };
        let services = Services {
            sources: &sources,
            tables: &wiring.tables,
            feed: &self.feed,
            sides: &sides,
            requests: self.requests,
        };
        let new_shift = || Shift::new().map_err(Error::system("make a doorbell"));
        let shifts = [
            new_shift()?,
            new_shift()?,
            new_shift()?,
            new_shift()?,
            new_shift()?,
        ];
        let [serving, controlling, relaying, feeding, watching] = &shifts;

        thread::scope(|scope| {
            let posts = crew.posts.iter().map(|post| &post.shift);
            let endings: Vec<_> = posts.chain(&shifts).map(Shift::end_on_drop).collect();
            if let Some(listener) = &doors.metrics {
                spawn(scope, "metrics", || {
                    metrics::serve(listener, serving, &sources)
                })?;
            }
            spawn(scope, "control", || {
                control::serve(&doors.control, controlling, &services)
            })?;
            spawn(scope, "events", || relay.run(&sides, relaying))?;
            spawn(scope, "saver", || {
                wiring.saver.run(folder, &sides, &sources.saving_fails)
            })?;

            self.start_workers(scope, stations, kits, &sources)?;

            let monitor = Monitor::new(ports, status, bound.max_mtu, sources.pair);
            let monitor = spawn(scope, "links", || {
                let ending = monitor.run(watching, &crew);
                drop(watching.end_on_drop());
                self.requests.doorbell.ring();
                ending
            })?;
            spawn(scope, "watchdog", || notify::feed_watchdog(&crew, feeding))?;
            self.report_ready(&sources);

            let is_done = || self.requests.is_stopping() || watching.is_over();
            reloader.follow(self.requests, is_done, || crew.wake_all());
            if self.requests.is_stopping() {
                notify::stopping();
            }
            drop(endings);
            monitor
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Returns once every worker is moving frames.
    fn start_workers<'scope, 'u: 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        stations: Vec<Station<'scope, 'u>>,
        kits: Vec<Kit<'u>>,
        sources: &Sources<'scope, 'u>,
    ) -> Result<(), Error> {
        let duty = Duty {
            policy: sources.policy,
            clock: self.clock,
            spin: self.config.workers.spin,
            pair: sources.pair,
        };
        let (report, reports) = mpsc::channel();
        for (number, (station, kit)) in stations.into_iter().zip(kits).enumerate() {
            let report = report.clone();
            spawn(scope, &format!("worker-{number}"), move || {
                duty.run(station, kit, report)
            })?;
        }
        drop(report);
        // Each worker hangs up once it is ready.
        reports.recv().map_or(Ok(()), Err)
    }

    fn report_ready(&self, sources: &Sources<'_, '_>) {
        // Frames are moving already. A failure has been logged, and is no reason to stop them.
        let _ = sources.policy.archive.flush();
        if sources.mode == Mode::Audit {
            log::warn!("audit mode: what policy denies is reported, and forwarded");
        }
        sources.delivering.store(true, Relaxed);
        log::info!("ready, with workers on cores {:?}", self.cores);
        notify::ready();
    }

    fn setup(&self, crew: &Crew<'_>, first_port: &Interface) -> Result<Setup, Error> {
        let random = || getrandom::u64().map_err(Error::system("get random numbers"));
        let mut secret = [0; 8];
        for word in &mut secret {
            *word = random()?;
        }
        let workers = self.cores.len();
        let as_the_card_does = Ethtool::open()
            .and_then(|ethtool| ethtool.rss(&first_port.name))
            .ok()
            .and_then(|rss| {
                let owners = rss
                    .table
                    .iter()
                    .map(|&queue| crew.layout.worker_of(0, queue));
                Steering::rss(&rss.key, &owners.collect::<Vec<_>>(), workers)
            });
        Ok(Setup {
            settings: self.config.settings(),
            workers,
            sides: crew.ports,
            steering: match as_the_card_does {
                Some(steering) => steering,
                None => Steering::even(workers, random()?),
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
