//! The running appliance. `docs/dataplane.md` describes it.
//!
//! Frames move on pinned workers, which take no lock, allocate nothing and format no text. Beside
//! them, the caller's thread reloads the policy, and others watch the links, save flows, relay
//! events, and serve metrics and the control socket.

mod clock;
mod config;
pub mod control;
mod cores;
pub mod doctor;
mod error;
mod events;
mod flows;
mod links;
mod metrics;
mod notify;
mod pair;
mod ports;
mod reload;
pub mod reports;
mod requests;
mod routing;
mod runtime;
mod session;
mod shift;
mod status;
mod worker;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use clock::Monotonic;
pub use config::Config;
pub use error::Error;
pub use pair::{Batch, Stage};
pub use picket_xdp::Detached;
pub use requests::Requests;

use crate::clock::Clock;
use crate::events::FlowLog;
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
    let Some(mut reloader) = Reloader::start(config, cores.len(), requests)? else {
        return Ok(());
    };
    cores::avoid(&cores);
    let session = Session {
        config,
        cores: &cores,
        requests,
        clock: Clock::start(),
        feed: Arc::default(),
        flow_log: Arc::default(),
    };
    let start_log = |settings| {
        // The log may well lie in one of them.
        config.make_folders()?;
        let (counts, hangups) = (session.flow_log.clone(), requests.hangups.clone());
        FlowLog::start(settings, &session.feed, counts, hangups)
    };
    let _flow_log = config.flow_log.as_ref().map(start_log).transpose()?;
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

/// Sets the ports of a paired wire down if no daemon has them, so that the switches stop sending
/// to it. The next daemon sets them up again. Returns their names.
pub fn withdraw(config: &Config) -> Result<Vec<&str>, Error> {
    let mut withdrawn = Vec::new();
    if config.paired && config.mode == config::Mode::Wire {
        for port in &config.ports {
            match picket_xdp::withdraw(picket_xdp::Interface::find(&port.interface)?) {
                Err(picket_xdp::Error::PortInUse { .. }) => break,
                done => withdrawn.extend(done?.then_some(&*port.interface)),
            }
        }
    }
    Ok(withdrawn)
}

/// For what threads other than workers share. A panic ends the process, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
