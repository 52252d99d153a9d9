//! Stands between keepalived and the daemon.
//!
//! This box is elected for as long as it has the VRRP address. Looking for that, unlike a script that
//! keepalived calls, is right whichever of the three processes started last.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use picket_control::reports::PairStatus;
use picket_control::{ClientError, Command, Heartbeat, Monotonic};
use picket_model::store::replace_file;
use picket_service::trouble::Trouble;

use super::Pair;
use super::guard::Guard;
use super::witness::{Heard, Witness};
use crate::config;
use crate::lock::lock;

pub const TICK: Duration = Duration::from_millis(50);
/// A daemon that takes longer to answer is unfit.
const PATIENCE: Duration = Duration::from_secs(2);
/// For how long the other box's word that it is ready is believed.
const FRESH: Duration = Duration::from_secs(2);

pub struct Steward {
    pair: Arc<Pair>,
    address: IpAddr,
    wire: Option<(Guard, Witness)>,
    is_elected: bool,
    /// The daemon has heard that it is not elected, or is not running.
    is_stopped: bool,
    fault_file: PathBuf,
    /// What that file says.
    is_faulty: Option<bool>,
    fault: Trouble,
    trouble: Trouble,
}

fn has_address(address: IpAddr) -> nix::Result<bool> {
    let ip = |found: InterfaceAddress| {
        let found = found.address?;
        let v4 = found.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(found.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    Ok(getifaddrs()?.filter_map(ip).any(|ip: IpAddr| ip == address))
}

impl Steward {
    pub fn new(pair: Arc<Pair>, settings: &config::Pair) -> Result<Self> {
        let guarded = |wire: &config::Wire| -> Result<_> {
            Ok((
                Guard::new(wire.term(), Monotonic::now()),
                Witness::listen(wire)?,
            ))
        };
        let mut steward = Self {
            pair,
            address: settings.address,
            wire: settings.wire.as_ref().map(guarded).transpose()?,
            is_elected: false,
            is_stopped: false,
            fault_file: settings.fault_file.clone(),
            is_faulty: None,
            fault: Trouble::default(),
            trouble: Trouble::default(),
        };
        steward.attend()?;
        Ok(steward)
    }

    pub fn run(mut self) -> Infallible {
        loop {
            self.listen(Monotonic::now().after(TICK));
            match self.attend() {
                Ok(()) => _ = self.trouble.clear(),
                Err(why) => self.trouble.report(format!("{why:#}")),
            }
        }
    }

    /// Returns at `deadline`, or as soon as this box may begin to forward.
    fn listen(&mut self, deadline: Monotonic) {
        let (pair, Some((guard, witness))) = (&*self.pair, &mut self.wire) else {
            return thread::sleep(deadline.remaining());
        };
        if self.is_elected {
            witness.ask(pair);
        }
        while let Some(time) = Some(deadline.remaining()).filter(|time| !time.is_zero()) {
            match witness.hear(pair, time) {
                Some(Heard::Request { nonce, term }) if self.is_stopped => {
                    guard.promise(Monotonic::now(), term);
                    witness.promise(pair, nonce);
                }
                Some(Heard::Promise(asked)) => {
                    let had_lapsed = guard.permit() < Some(Monotonic::now());
                    guard.on_promise(asked);
                    pair.metrics.promises.inc();
                    if had_lapsed {
                        return;
                    }
                }
                _ => {}
            }
        }
    }

    fn attend(&mut self) -> Result<()> {
        self.is_elected = has_address(self.address).context("cannot list the addresses")?;
        let answer = self.tell_daemon();
        let is_heard = match &answer {
            Err(ClientError::Connect { cause, .. }) => matches!(
                cause.kind(),
                ErrorKind::ConnectionRefused | ErrorKind::NotFound
            ),
            answer => answer.is_ok(),
        };
        self.is_stopped = !self.is_elected && is_heard;
        let fault = match &answer {
            Ok(status) if status.wire && self.wire.is_none() => {
                Some("a pair of wires needs a [pair.wire] table in fleet.toml".into())
            }
            Ok(status) => status.unfit.clone(),
            Err(why) => Some(why.to_string()),
        };
        let mut state = lock(&self.pair.state);
        state.status = answer.ok();
        if state.is_active() {
            state.unshared = Some(Monotonic::now());
        }
        drop(state);
        self.tell_keepalived(fault)
    }

    fn tell_daemon(&mut self) -> Result<PairStatus, ClientError> {
        let state = self.pair.state();
        let mut guard = self.wire.as_mut().map(|(guard, _)| guard);
        if let (Some(guard), Some(sent)) = (&mut guard, state.leased) {
            guard.on_lease(sent);
        }
        let heartbeat = Heartbeat {
            sent: Monotonic::now(),
            elected: self.is_elected,
            permit: guard.and_then(|guard| guard.permit()),
            standby_ready: state.standby_ready.is_some_and(|at| at.elapsed() < FRESH),
        };
        Ok(self
            .pair
            .daemon
            .begin(Command::Tell { heartbeat }, PATIENCE)?
            .0)
    }

    fn tell_keepalived(&mut self, fault: Option<String>) -> Result<()> {
        let is_faulty = fault.is_some();
        match fault {
            Some(why) => self
                .fault
                .report(format!("this box must not be elected: {why}")),
            None if self.fault.clear() => log::info!("this box may be elected"),
            None => {}
        }
        if self.is_faulty != Some(is_faulty) {
            let (path, line) = (&self.fault_file, format!("{}\n", u8::from(is_faulty)));
            replace_file(path, line.as_bytes(), 0o644)
                .with_context(|| format!("cannot write the `fault_file` {}", path.display()))?;
            self.is_faulty = Some(is_faulty);
        }
        Ok(())
    }
}
