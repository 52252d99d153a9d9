//! The first half of a session: taking the ports, and binding sockets to them.
//!
//! The order of the steps keeps the border closed. All checks come first. Then each port gets an
//! XDP program that drops every frame. From then on, only a worker can forward a frame. Ports that
//! fail open instead leave their traffic to the kernel until the workers are ready.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_netdev::XdpMode;
use picket_xdp::{Bound, Interface, Port, Umem};

use super::runtime_dir;
use super::serve::{Listeners, Prepared};
use super::session::Session;
use crate::links::{BypassKeeper, Ending};
use crate::lock::lock;
use crate::ports::{Attempt, Claimed, Demand, Plan, Topology};
use crate::reload::Reloader;
use crate::server::Socket;
use crate::shared::NicStatus;
use crate::{Error, config, flows, metrics, ports};

impl Session<'_> {
    pub fn run(&self, reloader: &mut Reloader, attempt: Attempt) -> Result<Ending, Error> {
        let topology = Topology::find(self.config, attempt)?;
        let ending = self.run_on(&topology, reloader);
        // An interface that goes away while it is being bound must not stop the others.
        let has_changed = || {
            Topology::find(self.config, attempt)
                .is_ok_and(|now| now.numbers() != topology.numbers())
        };
        match ending {
            Err(error) if attempt == Attempt::Later && has_changed() => {
                log::warn!("{error}; the interfaces have changed, so binding again");
                Ok(Ending::Rebind)
            }
            other => other,
        }
    }

    fn run_on(&self, topology: &Topology, reloader: &mut Reloader) -> Result<Ending, Error> {
        let interfaces = &topology.nics;
        let mut xdp = self.config.xdp;
        if self.must_copy.load(Relaxed) {
            xdp.zero_copy = Some(false);
        }
        let plan = Plan::new(xdp, Demand::of(self.config, self.cores.len()), interfaces)?;
        plan.wait_for_memory(|| ports::available_memory("MemAvailable"))?;
        let umem = Umem::new(plan.umem)?;
        let mut claimed = Claimed::new(self.config, topology)?;
        let listener = self
            .config
            .metrics
            .address()
            .map(metrics::Endpoint::bind)
            .transpose()?;
        self.config.make_folders()?;
        let _lock = runtime_dir::lock(&self.config.runtime_dir)?;
        let mut listeners = Listeners {
            metrics: listener,
            control: Socket::listen(&self.config.runtime_dir)?,
        };
        reloader.start_saving();
        let (folder, snapshot) = (&self.config.runtime_dir, reloader.published().snapshot());
        let saved = flows::start_restoring(folder, self.config.side_clusters(), snapshot)
            .map_err(Error::system("start a thread"))?;

        let policy = reloader.published();
        let may_fail_open = self.may_fail_open(policy.mode(), &policy);
        let (mut keeper, switch) = BypassKeeper::new(self.config, &self.bypass, may_fail_open);
        let modes = keeper.attach(&mut claimed)?;
        if ports::queues_changed(&mut claimed.nics) {
            return Ok(Ending::Rebind);
        }
        let options = plan.bind_options(&modes, self.config.workers.spin);
        let bound = picket_xdp::bind(&umem, interfaces, options)?;
        listeners.control.close_first_on_exit();
        claimed
            .nics
            .iter_mut()
            .try_for_each(ports::advice::log_warnings)?;
        if self.config.mode == config::Mode::Routed
            && self
                .config
                .ports
                .iter()
                .all(|port| port.host_services.is_empty())
        {
            log::info!(
                "the ports reach only the box's routing protocols and ping; to open more, such as \
                 SSH, write `host_services = [\"tcp/22\"]` under a [[port]]"
            );
        }
        let stacking = ports::read_stacking()?;
        claimed.pass_other_vlans(&stacking)?;
        let nics = self.describe(topology, &modes, &bound);
        let ports = ports::describe_ports(self.config, topology, &nics, &stacking);
        let prepared = Prepared {
            umem: &umem,
            plan: &plan,
            bound,
            saved,
        };
        let ending = self.serve(
            &mut claimed,
            (&ports, &nics),
            prepared,
            (keeper, switch),
            &listeners,
            reloader,
        )?;
        for (port, status) in claimed.nics.iter_mut().zip(&nics) {
            if status.transmit_stalled.load(Relaxed) {
                reset_stalled(port, status)?;
            }
            // Nothing would set the port up again when its partner's link returns.
            if ending == Ending::Stopped && self.bypass.is_open() && status.held_down.load(Relaxed)
            {
                port.hold_down(false)?;
            }
        }
        self.must_copy
            .fetch_or(ending == Ending::RebindToCopy, Relaxed);
        Ok(ending)
    }

    /// Logs the mode that each NIC got.
    fn describe(
        &self,
        topology: &Topology,
        modes: &[XdpMode],
        bound: &Bound<'_>,
    ) -> Vec<NicStatus> {
        let describe = |(port, interface): (usize, &Interface)| {
            let Interface {
                name,
                index,
                mtu,
                queues,
                ..
            } = interface;
            let tables = topology.ports_on(port).map(|(on_it, _)| on_it.table);
            let clusters = tables.map(|table| self.config.ports[table].clusters.join(", "));
            log::info!(
                "{name} ({}): {} XDP, {}, MTU {mtu}, queues: {}",
                Vec::from_iter(clusters).join(", "),
                modes[port],
                bound.describe(),
                queues.receive,
            );
            NicStatus {
                name: name.clone(),
                index: *index,
                mode: modes[port],
                socket_mode: bound.socket_mode(),
                probes: bound.sockets[port]
                    .iter()
                    .map(|socket| socket.probe())
                    .collect(),
                is_gone: AtomicBool::new(false),
                attached: AtomicBool::new(true),
                carrier: AtomicBool::new(false),
                held_down: AtomicBool::new(false),
                transmit_stalled: AtomicBool::new(false),
                stalls: lock(&self.stalls).entry(name.clone()).or_default().clone(),
            }
        };
        topology.nics.iter().enumerate().map(describe).collect()
    }
}

/// Counts what a stalled port's closed sockets never sent. Setting the link down and up then makes
/// the driver reset its queues, which new sockets alone would not.
fn reset_stalled(port: &mut Port, status: &NicStatus) -> Result<(), Error> {
    let unsent = status
        .probes
        .iter()
        .map(|probe| probe.transmit_progress().unfinished);
    status.stalls.abandoned.fetch_add(unsent.sum(), Relaxed);
    port.hold_down(true)?;
    Ok(port.hold_down(false)?)
}
