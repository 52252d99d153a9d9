//! `/metrics`, `/healthz` and `/readyz`. `docs/metrics.md` lists what they say.
//!
//! A scrape only reads atomics and asks the kernel for its counters, so no worker ever waits for one.

mod border;
mod endpoint;
mod http;
mod listed_rules;
mod operation;
mod page;
mod policy;
mod ports;
mod traffic;

pub use self::endpoint::Endpoint;
use self::http::{HttpServer, Response};
use self::listed_rules::ListedRules;
use self::page::Page;
use crate::listener;
use crate::shared::StopSignal;
use crate::state::DaemonState;

/// At most `max_rules` rules get a series of their own.
pub fn serve(
    endpoint: &Endpoint,
    stop: &StopSignal,
    state: &DaemonState<'_, '_>,
    max_rules: usize,
) {
    let Some(listener) = endpoint.wait_for_listener(stop) else {
        return;
    };
    let listed_rules = ListedRules::new(max_rules);
    if let Ok(address) = listener.local_addr() {
        log::info!("metrics are at http://{address}/metrics");
    }
    let probe = |outcome: Result<(), String>| match outcome {
        Ok(()) => Response::text("200 OK", "ok"),
        Err(why) => Response::text("503 Service Unavailable", &why),
    };
    let route = |path: &str| match path {
        "/metrics" => match gather(state, &listed_rules).encode() {
            Ok(body) => Response {
                status: "200 OK",
                content_type: "text/plain; version=0.0.4; charset=utf-8",
                body,
            },
            Err(error) => Response::text("500 Internal Server Error", &error.to_string()),
        },
        "/healthz" => probe(state.health()),
        "/readyz" => probe(state.readiness()),
        _ => Response::text("404 Not Found", "try /metrics, /healthz or /readyz"),
    };
    if let Err(error) = listener::serve(&HttpServer { listener, route }, stop) {
        log::error!("cannot serve metrics: {error}");
    }
}

fn gather(state: &DaemonState<'_, '_>, listed_rules: &ListedRules) -> Page {
    let mut page = Page::default();
    page.gauge("build_info", "The version of picket.")
        .add(&[("version", env!("CARGO_PKG_VERSION"))], true);
    page.gauge("ready", "Whether /readyz answers 200.")
        .add(&[], state.readiness().is_ok());
    state.traffic(&mut page);
    state.reasons(&mut page);
    state.host_drops(&mut page);
    state.flows(&mut page);
    state.workers(&mut page);
    state.links(&mut page);
    state.port_states(&mut page);
    state.unjudged(&mut page);
    state.rings(&mut page);
    state.buffers(&mut page);
    state.reloads(&mut page);
    state.clusters(&mut page);
    state.rules(&mut page, listed_rules);
    state.blocks(&mut page);
    state.border_rules(&mut page);
    state.operation(&mut page);
    state.pair(&mut page);
    page
}
