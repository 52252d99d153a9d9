//! Reads and compiles one revision.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use picket_model::Policy;
use picket_policy::{Compiler, Snapshot};

use super::archive::Archive;
use super::hold::Hold;
use super::source::{LoadedPolicy, Source};
use crate::{Config, Error, Requests};

/// How often to check while waiting for a writer to close the file or a worker to drop a snapshot.
pub const FAST_POLL: Duration = Duration::from_millis(20);

/// The policy of `loaded`, or only its inventory if a rollback holds other rules.
pub fn combine(loaded: &LoadedPolicy, held: Option<&Hold>) -> Result<Policy, Error> {
    Ok(match held {
        Some(hold) => hold.rules.with_inventory(&loaded.policy)?,
        None => loaded.policy.clone(),
    })
}

pub fn compile(
    compiler: &mut Compiler,
    loaded: &LoadedPolicy,
    held: Option<&Hold>,
) -> Result<Arc<Snapshot>, Error> {
    Ok(compiler.compile(&combine(loaded, held)?)?)
}

/// As [`compile`], at start-up. A cluster that is over its budget keeps the rules that it had
/// before the restart. The saved policy is read only in that case, since parsing it takes time.
pub fn compile_first(
    compiler: &mut Compiler,
    config: &Config,
    archive: &Archive,
    loaded: &LoadedPolicy,
    held: Option<&Hold>,
) -> Result<Arc<Snapshot>, Error> {
    let snapshot = compile(compiler, loaded, held)?;
    if !snapshot.overruns().is_empty()
        && let Ok(Some(last_good)) = archive.last_good()
    {
        *compiler = Compiler::new(config.sides());
        compiler.set_blocks(snapshot.blocks().list().into());
        compiler.resume_from(&last_good.policy);
        return compile(compiler, loaded, held);
    }
    Ok(snapshot)
}

/// `None` if asked to stop while waiting for the policy's writer.
pub fn read_first(source: &mut Source, requests: &Requests) -> Option<Result<LoadedPolicy, Error>> {
    if source.watch.is_being_written() {
        let path = source.path.display();
        log::warn!("{path} is open for writing; waiting until it is closed");
    }
    while !requests.is_stopping() {
        match source.read().transpose() {
            Some(read) => return Some(read.map_err(Error::from)),
            None => thread::sleep(FAST_POLL),
        }
    }
    None
}
