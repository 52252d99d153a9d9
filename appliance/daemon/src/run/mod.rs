//! Starts the daemon's threads, connects them, and stops them.

mod bind;
mod engine_setup;
mod record;
mod runtime_dir;
mod serve;
mod session;
mod watchdog;

use std::path::Path;
use std::sync::Arc;

use self::session::Session;
use crate::clock::Clock;
use crate::events::FlowLog;
use crate::links::Ending;
use crate::ports::Attempt;
use crate::reload::Reloader;
use crate::salvage::salvage;
use crate::shared::{BypassStatus, EventBus};
use crate::{Config, Error, Requests, cores, ports};

/// Filters until asked to stop, and leaves the ports closed, or open in audit mode. The ports are
/// those of the calling thread's network namespace, and that thread is moved off the workers' cores.
///
/// Ports that an audit left open are closed at once, if they should be. Otherwise no port is touched
/// until the cores, the policy, the interfaces, the memory, the privileges and the metrics address
/// have all proved usable. A metrics address that is merely in use is no error.
pub fn run(config_file: &Path, requests: &Requests) -> Result<(), Error> {
    let config = &Config::load(config_file).inspect_err(|_| {
        if let Some(salvaged) = salvage(config_file).filter(|it| !it.says_audit) {
            end_audit(&salvaged.config);
        }
    })?;
    if ports::why_closed_at_start(config).is_some() {
        end_audit(config);
    }
    let cores = cores::for_workers(config.workers.cores.as_deref())?;
    if let Some(core) = config.workers.repeated_core() {
        log::warn!("core {core} is listed more than once, so workers will take turns on it");
    }
    let clock = Clock::start();
    let Some(mut reloader) = Reloader::start(config, cores.len(), clock, requests)? else {
        return Ok(());
    };
    cores::avoid(&cores);
    let record = record::start(config)?;
    let session = Session {
        config,
        config_file,
        cores: &cores,
        requests,
        clock,
        bus: Arc::new(EventBus::new(config.first_ports().count())),
        flow_log: Arc::default(),
        bypass: BypassStatus::default(),
        stalls: Default::default(),
        recorder: record.as_ref().map(|(recorder, _)| &**recorder),
        must_copy: false.into(),
    };
    let start_log = |settings| {
        // The log may be in one of these folders.
        config.make_folders()?;
        let (counts, hangups) = (session.flow_log.clone(), requests.hangups.clone());
        FlowLog::start(settings, &session.bus, counts, hangups)
    };
    let _flow_log = config.flow_log.as_ref().map(start_log).transpose()?;
    let mut attempt = Attempt::First;
    while session.run(&mut reloader, attempt)? != Ending::Stopped {
        attempt = Attempt::Later;
    }
    let state = match session.bypass.is_open() {
        true => "the kernel passes all traffic",
        false => "the ports stay closed",
    };
    log::info!("stopped; {state} until picket starts again or `picket detach` is run");
    Ok(())
}

/// Closes the ports that an audit left open.
fn end_audit(config: &Config) {
    match ports::close_unclaimed(config) {
        // A port that is in use is reported when it is claimed, after the checks.
        Ok(()) | Err(Error::Port(picket_xdp::Error::PortInUse { .. })) => {}
        Err(error) => log::error!("cannot close the ports that an audit left open: {error}"),
    }
}
