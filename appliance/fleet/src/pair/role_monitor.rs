//! Connects keepalived and the daemon.
//!
//! This box is elected for as long as it has the VRRP address. Polling for the address works in
//! whatever order the three processes start, which a keepalived notify script would not.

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
use picket_service::logging::RepeatedError;

use super::context::PairContext;
use super::guard::Guard;
use super::peer_lease::{PeerLease, Received};
use crate::config;
use crate::lock::lock;

pub const TICK: Duration = Duration::from_millis(50);
/// A daemon that takes longer to answer counts as faulty.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the peer's report that it is ready stays valid.
const READY_LIFETIME: Duration = Duration::from_secs(2);

pub struct RoleMonitor {
    pair: Arc<PairContext>,
    address: IpAddr,
    wire: Option<(Guard, PeerLease)>,
    is_elected: bool,
    /// Whether the daemon knows that it is not elected, or is not running.
    is_stopped: bool,
    fault_file: PathBuf,
    /// The value that was last written to `fault_file`.
    is_faulty: Option<bool>,
    fault: RepeatedError,
    last_error: RepeatedError,
}

fn has_address(address: IpAddr) -> nix::Result<bool> {
    let ip = |found: InterfaceAddress| {
        let found = found.address?;
        let v4 = found.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(found.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    Ok(getifaddrs()?.filter_map(ip).any(|ip: IpAddr| ip == address))
}

impl RoleMonitor {
    pub fn new(pair: Arc<PairContext>, settings: &config::Pair) -> Result<Self> {
        let guarded = |wire: &config::Wire| -> Result<_> {
            Ok((
                Guard::new(wire.term(), Monotonic::now()),
                PeerLease::listen(wire)?,
            ))
        };
        let mut monitor = Self {
            pair,
            address: settings.address,
            wire: settings.wire.as_ref().map(guarded).transpose()?,
            is_elected: false,
            is_stopped: false,
            fault_file: settings.fault_file.clone(),
            is_faulty: None,
            fault: RepeatedError::default(),
            last_error: RepeatedError::default(),
        };
        monitor.update()?;
        Ok(monitor)
    }

    pub fn run(mut self) -> Infallible {
        loop {
            self.exchange_promises(Monotonic::now().after(TICK));
            match self.update() {
                Ok(()) => _ = self.last_error.clear(),
                Err(why) => self.last_error.report(format!("{why:#}")),
            }
        }
    }

    /// Returns at `deadline`, or as soon as this box may begin to forward.
    fn exchange_promises(&mut self, deadline: Monotonic) {
        let (pair, Some((guard, peer_lease))) = (&*self.pair, &mut self.wire) else {
            return thread::sleep(deadline.remaining());
        };
        if self.is_elected {
            peer_lease.request(pair);
        }
        while let Some(time) = Some(deadline.remaining()).filter(|time| !time.is_zero()) {
            match peer_lease.receive(pair, time) {
                Some(Received::Request { nonce, term }) if self.is_stopped => {
                    guard.promise(Monotonic::now(), term);
                    peer_lease.promise(pair, nonce);
                }
                Some(Received::Promise(asked)) => {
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

    fn update(&mut self) -> Result<()> {
        self.is_elected = has_address(self.address).context("cannot list the addresses")?;
        let answer = self.send_heartbeat();
        let is_informed = match &answer {
            Err(ClientError::Connect { cause, .. }) => matches!(
                cause.kind(),
                ErrorKind::ConnectionRefused | ErrorKind::NotFound
            ),
            answer => answer.is_ok(),
        };
        self.is_stopped = !self.is_elected && is_informed;
        let fault = match &answer {
            Ok(status) if status.wire && self.wire.is_none() => {
                Some("a pair in wire mode needs a [pair.wire] table in fleet.toml".into())
            }
            Ok(status) => status.unfit.clone(),
            Err(why) => Some(why.to_string()),
        };
        let mut state = lock(&self.pair.state);
        state.status = answer.ok();
        if state.is_active() {
            state.unsent_until = Some(Monotonic::now());
        }
        drop(state);
        self.write_fault_file(fault)
    }

    fn send_heartbeat(&mut self) -> Result<PairStatus, ClientError> {
        let state = self.pair.state();
        let mut guard = self.wire.as_mut().map(|(guard, _)| guard);
        if let (Some(guard), Some(sent)) = (&mut guard, state.leased) {
            guard.on_lease(sent);
        }
        let heartbeat = Heartbeat {
            sent: Monotonic::now(),
            elected: self.is_elected,
            permit: guard.and_then(|guard| guard.permit()),
            standby_ready: state
                .standby_ready
                .is_some_and(|at| at.elapsed() < READY_LIFETIME),
        };
        Ok(self
            .pair
            .daemon
            .begin(Command::Tell { heartbeat }, DAEMON_TIMEOUT)?
            .0)
    }

    fn write_fault_file(&mut self, fault: Option<String>) -> Result<()> {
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
