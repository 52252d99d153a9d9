//! Keeps the ports failing open or closed, as the reload thread asks.
//!
//! The links thread has the ports, and the reload thread knows what is enforced. The latter waits
//! for each change, so that it enforces nothing while a crash would open the box.

use std::sync::mpsc::{self, Receiver, Sender};

use picket_netdev::XdpMode;
use picket_xdp::Doorbell;

use crate::ports::{self, Claimed};
use crate::shared::BypassStatus;
use crate::{Config, Error};

/// Whether the ports are to fail open. The sender is dropped when that has been tried.
type Request = (bool, Sender<()>);

/// The reload thread's end.
pub struct BypassSwitch<'a> {
    status: &'a BypassStatus,
    requests: Sender<Request>,
    is_wanted: bool,
}

/// The links thread's end.
pub struct BypassKeeper<'a> {
    config: &'a Config,
    status: &'a BypassStatus,
    requests: Receiver<Request>,
    is_wanted: bool,
    /// Why the ports could not be opened.
    refusal: Option<String>,
}

impl BypassSwitch<'_> {
    /// Returns when the links thread, which sleeps on `doorbell`, has tried the change. Ports that
    /// will not close are an error. Ports that will not open are only a problem in the status.
    pub fn set(&mut self, is_open: bool, doorbell: &Doorbell) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_wanted, is_open) != is_open {
            let (done, finished) = mpsc::channel();
            let _ = self.requests.send((is_open, done));
            doorbell.ring();
            let _ = finished.recv();
        }
        match self.status.is_open() && !is_open {
            true => Err(Error::StillOpen(self.status.problem().unwrap_or_default())),
            false => Ok(()),
        }
    }
}

impl<'a> BypassKeeper<'a> {
    pub fn new(
        config: &'a Config,
        status: &'a BypassStatus,
        is_wanted: bool,
    ) -> (Self, BypassSwitch<'a>) {
        let (sender, requests) = mpsc::channel();
        let keeper = Self {
            config,
            status,
            requests,
            is_wanted,
            refusal: None,
        };
        let switch = BypassSwitch {
            status,
            requests: sender,
            is_wanted,
        };
        (keeper, switch)
    }

    /// Attaches the ports. If they cannot fail open, they are attached to fail closed.
    pub fn attach(&mut self, claimed: &mut Claimed) -> Result<Vec<XdpMode>, Error> {
        claimed.plan_bypass(self.config, self.is_wanted);
        let modes = match claimed.attach() {
            Err(error) if self.is_wanted => {
                self.refusal = Some(error.to_string());
                claimed.plan_bypass(self.config, false);
                claimed.attach()?
            }
            other => other?,
        };
        self.publish();
        Ok(modes)
    }

    /// Carries out any request, and tries again to close ports that would not close.
    pub fn poll(&mut self, claimed: &mut Claimed) {
        match self.requests.try_recv() {
            Ok(request) => self.serve(request, claimed),
            Err(_) if self.status.is_open() && !self.is_open() => self.close(claimed),
            Err(_) => self.publish(),
        }
    }

    /// Carries out requests until the switch is dropped. Ports that fail open pass their traffic
    /// from the start of this call, since the workers are about to stop.
    pub fn finish(mut self, claimed: &mut Claimed) {
        if self.is_open() {
            claimed.nics.iter().for_each(|nic| nic.stop_delivering());
        }
        while let Ok(request) = self.requests.recv() {
            self.serve(request, claimed);
        }
    }

    fn serve(&mut self, (is_wanted, _done): Request, claimed: &mut Claimed) {
        (self.is_wanted, self.refusal) = (is_wanted, None);
        if is_wanted {
            claimed.plan_bypass(self.config, true);
            self.refusal = claimed.apply_bypass().err().map(|error| error.to_string());
        }
        match self.is_open() {
            true => self.publish(),
            false => self.close(claimed),
        }
    }

    fn close(&mut self, claimed: &mut Claimed) {
        claimed.plan_bypass(self.config, false);
        let closed = claimed.apply_bypass();
        match closed.and_then(|()| ports::close_unclaimed(self.config)) {
            Ok(()) => self.publish(),
            Err(error) => {
                let problem = format!("the ports cannot be made to fail closed: {error}");
                self.status.set(true, Some(problem));
            }
        }
    }

    fn is_open(&self) -> bool {
        self.is_wanted && self.refusal.is_none()
    }

    fn publish(&self) {
        let problem = match &self.refusal {
            Some(error) => Some(format!("the ports fail closed even in audit mode: {error}")),
            None => (self.is_wanted && ports::lacks_ipv6_forwarding(self.config)).then(|| {
                "only IPv4 fails open, since the kernel's IPv6 forwarding is off: see `picket doctor`".into()
            }),
        };
        self.status.set(self.is_open(), problem);
    }
}
