//! The running appliance. `docs/dataplane.md` describes it.
//!
//! Frames move on pinned workers, which take no lock, allocate nothing and format no text. Beside
//! them are three threads: the caller's, which reloads the policy; one that watches the links; and
//! one that serves metrics.

mod config;
mod cores;
mod error;
mod links;
mod metrics;
mod ports;
mod reload;
mod requests;
mod routing;
mod session;
mod shift;
mod status;
mod worker;

pub use config::Config;
pub use error::Error;
pub use picket_xdp::Detached;
pub use requests::Requests;

use crate::links::Ending;
use crate::reload::Reloader;
use crate::session::Session;

/// Filters until asked to stop, and leaves the ports closed. The ports are those of the calling
/// thread's network namespace, and that thread is moved off the workers' cores.
///
/// No port is touched until the cores, the policy, the interfaces, the privileges and the metrics
/// address have all proved usable.
pub fn run(config: &Config, requests: &Requests) -> Result<(), Error> {
    let cores = cores::for_workers(config.workers.cores.as_deref())?;
    if let Some(core) = config.workers.repeated_core() {
        log::warn!("core {core} is listed more than once, so workers will take turns on it");
    }
    let Some(mut reloader) = Reloader::start(&config.policy, config.sides(), requests)? else {
        return Ok(());
    };
    cores::avoid(&cores);
    let session = Session {
        config,
        cores: &cores,
        requests,
    };
    while session.run(&mut reloader)? == Ending::Rebind {}
    log::info!(
        "stopped; the ports stay closed until picket starts again or `picket detach` is run"
    );
    Ok(())
}

/// Hands an interface back to the kernel, as picket first found it.
pub fn detach(interface: &str) -> Result<Detached, Error> {
    Ok(picket_xdp::detach(picket_xdp::Interface::find(interface)?)?)
}
