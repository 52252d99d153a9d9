//! `/metrics`, `/healthz` and `/readyz`. `docs/metrics.md` lists what they say.
//!
//! A scrape only reads atomics and asks the kernel for its counters, so no worker ever waits for one.

mod http;
mod operation;
mod page;
mod samples;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_engine::Counters;
use picket_engine::settings::Mode;
use picket_xdp::Umem;

use self::http::Response;
pub use self::http::listen;
pub use self::operation::ListedRules;
use crate::clock::Clock;
use crate::events::LogCounts;
use crate::flows::Tap;
use crate::pair::Pair;
use crate::reload::Published;
use crate::reports::PairStatus;
use crate::shift::Shift;
use crate::status::PortStatus;
use crate::worker::Crew;

/// Everything that is reported on.
pub struct Sources<'a, 'u> {
    pub ports: &'a [PortStatus],
    pub crew: &'a Crew<'u>,
    /// By worker.
    pub engines: Vec<Arc<Counters>>,
    pub umem: &'u Umem,
    pub policy: &'a Published,
    pub listed_rules: ListedRules,
    pub mode: Mode,
    pub clock: Clock,
    pub flow_log: &'a LogCounts,
    pub pair: Option<&'a Pair>,
    pub tap: &'a Tap,
    pub saving_fails: AtomicBool,
    /// Every worker has its saved flows, and every queue is being served.
    pub delivering: AtomicBool,
}

impl Sources<'_, '_> {
    fn health(&self) -> Result<(), String> {
        let stalled = self.crew.posts.iter().find(|post| post.status.is_stalled());
        match stalled.filter(|_| self.delivering.load(Relaxed)) {
            Some(post) => Err(format!("the worker on core {} has stalled", post.core)),
            None => Ok(()),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.fitness()?;
        self.pair.map_or(Ok(()), Pair::readiness)
    }

    pub fn status_in(&self, pair: &Pair) -> PairStatus {
        let has_link =
            |port: &PortStatus| port.carrier.load(Relaxed) && !port.held_down.load(Relaxed);
        pair.status(self.fitness(), self.ports.iter().all(has_link))
    }

    /// Whether it can forward.
    fn fitness(&self) -> Result<(), String> {
        if !self.delivering.load(Relaxed) {
            return Err("starting".into());
        }
        match self.ports.iter().find(|port| !port.attached.load(Relaxed)) {
            Some(port) => Err(format!("picket's XDP program is not on {}", port.name)),
            None => self.health(),
        }
    }
}

pub fn serve(listener: &TcpListener, shift: &Shift, sources: &Sources<'_, '_>) {
    if let Ok(address) = listener.local_addr() {
        log::info!("metrics are at http://{address}/metrics");
    }
    let probe = |outcome: Result<(), String>| match outcome {
        Ok(()) => Response::text("200 OK", "ok"),
        Err(why) => Response::text("503 Service Unavailable", &why),
    };
    http::serve(listener, shift, |path| match path {
        "/metrics" => match samples::gather(sources).encode() {
            Ok(body) => Response {
                status: "200 OK",
                content_type: "text/plain; version=0.0.4; charset=utf-8",
                body,
            },
            Err(error) => Response::text("500 Internal Server Error", &error.to_string()),
        },
        "/healthz" => probe(sources.health()),
        "/readyz" => probe(sources.readiness()),
        _ => Response::text("404 Not Found", "try /metrics, /healthz or /readyz"),
    });
}
