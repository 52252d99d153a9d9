//! The checks of one NIC.

use std::path::Path;

use picket_netdev::{Ethtool, Link, PeerOffloads, XdpMode, peer_offloads};
use picket_xdp::{
    DRIVERS, Evidence, Interface, MAX_MTU, Support, attached_mode, check_mtu, harmful_offloads,
};

use super::machine::{Kernel, core_list, setting};
use super::report::{Entry, Report};
use crate::ports::advice::{self, CHECKSUM_FIX, VLAN_FIX, peer_ethtool, quoted};
use crate::{Config, Error, cores, ports};

pub struct PortChecks<'a> {
    interface: Interface,
    link: Link,
    /// The interface's name, quoted for a shell.
    word: String,
    ethtool: Ethtool,
    config: &'a Config,
    /// The workers' cores.
    cores: &'a [usize],
    kernel: &'a Kernel,
}

impl<'a> PortChecks<'a> {
    pub fn new(
        interface: Interface,
        config: &'a Config,
        cores: &'a [usize],
        kernel: &'a Kernel,
    ) -> Result<Self, Error> {
        let link = ports::link_of(&interface)?;
        let ethtool = Ethtool::open().map_err(Error::system("open a socket"))?;
        Ok(Self {
            word: quoted(&link.name),
            interface,
            link,
            ethtool,
            config,
            cores,
            kernel,
        })
    }

    pub fn run(self, report: &mut Report) -> Result<Interface, Error> {
        let port = Some(self.interface.name.as_str());
        self.driver(report.on("driver", port));
        self.xdp(report.on("xdp", port));
        self.queues(report.on("queues", port));
        self.rss(report.on("rss", port));
        self.offloads(report.on("offloads", port))?;
        self.mtu(report.on("mtu", port));
        self.numa(report.on("numa", port));
        Ok(self.interface)
    }

    /// This goes by the table of drivers, since attaching a program to find out would close the port.
    fn driver(&self, entry: Entry<'_>) {
        let Interface {
            driver,
            driver_name: name,
            ..
        } = &self.interface;
        let has = |support| match support {
            Support::Since(version) => !self.kernel.is_before(version),
            other => other == Support::Yes,
        };
        let runs_native = self.link.xdp.is_some_and(|xdp| xdp.mode == XdpMode::Native);
        let commands = advice::commands_for_native_xdp(&self.interface);
        let because = if driver.note.is_empty() {
            String::new()
        } else {
            format!(" ({})", driver.note)
        };
        if !runs_native && !has(driver.native_xdp) {
            let fast = DRIVERS
                .iter()
                .filter(|it| it.evidence != Evidence::Declared);
            let fast = fast.filter(|it| has(it.zero_copy) && it.defaults_to_zero_copy(1500));
            let fast: Vec<_> = fast.map(|it| it.name).collect();
            return entry.advice(
                format!(
                    "{name} is not known to have native XDP{because}, and generic XDP is slower"
                ),
                match driver.native_xdp {
                    Support::Since([major, minor]) => {
                        format!("boot Linux {major}.{minor} or later")
                    }
                    _ => format!(
                        "use virtio_net in a VM, or a card driven by one of {}",
                        fast.join(", ")
                    ),
                },
            );
        }
        if !runs_native && !commands.is_empty() {
            let message = format!(
                "{name} refuses native XDP with this MTU or these queues, and generic XDP is slower"
            );
            return entry.advice(message, advice::reconfigure(&self.interface, &commands));
        }
        let features = match (
            has(driver.zero_copy),
            self.config.xdp.tries_zero_copy_on(&self.interface),
        ) {
            (true, true) => " and zero-copy".into(),
            (true, false) if self.config.xdp.zero_copy.is_none() => {
                format!(", and picket copies{because}")
            }
            _ => String::new(),
        };
        let untried = match driver.evidence {
            Evidence::Run => "",
            _ => "; picket's tests do not cover it, so prove the card with --loopback",
        };
        entry.ok(format!("{name} has native XDP{features}{untried}"));
    }

    fn xdp(&self, entry: Entry<'_>) {
        match attached_mode(&self.link) {
            Ok(None) => entry.ok("no program is attached"),
            Ok(Some(XdpMode::Generic)) if self.interface.driver.native_xdp != Support::No => entry.advice(
                "picket's program runs in generic mode, which is slower, and a restart keeps that mode",
                advice::reconfigure(&self.interface, &[]) + ": its log says why the driver refuses",
            ),
            Ok(Some(mode)) => entry.ok(format!("picket's program runs in {mode} mode")),
            Err(error) => entry.error(error),
        }
    }

    fn queues(&self, entry: Entry<'_>) {
        let (queues, workers) = (
            self.interface.queues.receive,
            self.cores.len().max(1) as u32,
        );
        let state = format!("queues: {queues}, workers: {workers}");
        let channels = advice::channels(&self.interface);
        let most = channels.map_or(queues, |channels| {
            advice::most_queues(&self.interface, channels)
        });
        // A veth with fewer queues than its peer refuses native XDP, so it keeps all that it has.
        let best = if self.link.is_veth() {
            most
        } else {
            workers.min(most)
        };
        let problem = if queues < workers {
            "some workers send through others"
        } else if !queues.is_multiple_of(workers) && best != queues {
            "some workers serve more than others"
        } else {
            return entry.ok(state);
        };
        let is_resizable = best != queues && !self.interface.driver.has_fixed_queues;
        let Some(channels) = channels.filter(|_| is_resizable) else {
            return entry.advice(
                format!("{state}; {problem}, and the device cannot change its queues"),
                format!("give the device {workers} queues in the hypervisor, or change `cores` under [workers]"),
            );
        };
        let mut commands = vec![advice::set_queues(&self.link.name, channels, best)];
        // The kernel keeps a queue that a table set by hand still uses.
        if best < queues && !self.rss_table().is_empty() {
            commands.insert(0, format!("ethtool -X {} default", self.word));
        }
        entry.advice(
            format!("{state}; {problem}"),
            advice::reconfigure(&self.interface, &commands),
        );
    }

    /// It is empty if the driver shows none.
    fn rss_table(&self) -> Vec<u32> {
        let rss = self.ethtool.rss(&self.link.name);
        rss.map(|rss| rss.table).unwrap_or_default()
    }

    fn rss(&self, entry: Entry<'_>) {
        let queues = self.interface.queues.receive;
        let table = self.rss_table();
        let used = (0..queues).filter(|queue| table.contains(queue)).count();
        if queues == 1 {
            entry.ok("one queue needs none");
        } else if table.is_empty() {
            entry.ok("the driver shows no Toeplitz table, so workers hand flows to their owners");
        } else if used < queues as usize {
            entry.advice(
                format!("it uses {used} of {queues} queues"),
                format!("ethtool -X {} default", self.word),
            );
        } else {
            entry.ok(format!("it uses all {queues} queues"));
        }
    }

    fn offloads(&self, entry: Entry<'_>) -> Result<(), Error> {
        let harmful = harmful_offloads(&self.link)?;
        let is_attached = matches!(attached_mode(&self.link), Ok(Some(_)));
        let both = format!("{CHECKSUM_FIX} {VLAN_FIX}");
        match peer_offloads(&self.link) {
            PeerOffloads::Seen { name, namespace, checksum: true, .. } => entry.fault(
                format!("its veth peer {name} has checksum offload on, so ping works and TCP and UDP do not"),
                format!("{} {both}", peer_ethtool(&name, namespace.as_deref())),
            ),
            PeerOffloads::Seen { name, namespace, vlan: true, .. } => entry.advice(
                format!("its veth peer {name} has VLAN offload on, so its frames lose their tags"),
                format!("{} {VLAN_FIX}", peer_ethtool(&name, namespace.as_deref())),
            ),
            _ if is_attached && !harmful.is_empty() => entry.advice(
                format!("{} is on, so tagged or merged frames may be lost", harmful.join(", ")),
                "restart picket, which turns it off; if it stays on, turn it off in the card's or the hypervisor's settings",
            ),
            PeerOffloads::OutOfSight => entry.advice(
                "picket cannot see its veth peer; unless the peer's offloads are off, TCP and UDP fail",
                format!("turn them off in the peer's namespace, with the ethtool -K arguments {both}"),
            ),
            _ if harmful.is_empty() => entry.ok("no harmful offload is on"),
            _ => entry.ok(format!("picket turns off {}", harmful.join(", "))),
        }
        Ok(())
    }

    fn mtu(&self, entry: Entry<'_>) {
        let mtu = self.link.mtu;
        let lower_to = |mtu: u32| advice::set_mtu(&self.link.name, mtu);
        match check_mtu(&self.link.name, mtu) {
            Ok(()) => entry.ok(mtu.to_string()),
            Err(picket_xdp::Error::NoMultiBuffer { limit, .. }) => {
                entry.fault(format!("{mtu} needs Linux 6.6 or later"), lower_to(limit));
            }
            Err(_) => entry.fault(
                format!("{mtu} is over the limit of {MAX_MTU}"),
                lower_to(9000),
            ),
        }
    }

    fn numa(&self, entry: Entry<'_>) {
        let folder = Path::new("/sys/class/net").join(&self.link.name);
        // sysfs shows the namespace that mounted it, which may be another.
        let is_ours = setting(folder.join("ifindex")) == self.interface.index.to_string();
        // A virtio device's parent is the one on the bus.
        let lists = ["device", "device/.."]
            .map(|device| core_list(folder.join(device).join("local_cpulist")));
        let near = lists.into_iter().find(|cores| is_ours && !cores.is_empty());
        check_numa_node(self.cores, near.as_deref(), entry);
    }
}

fn check_numa_node(workers: &[usize], near: Option<&[usize]>, entry: Entry<'_>) {
    let Some(near) = near else {
        return entry.ok("the device belongs to no node");
    };
    let far: Vec<_> = workers.iter().filter(|core| !near.contains(core)).collect();
    if far.is_empty() {
        return entry.ok("every worker is on the card's node");
    }
    entry.advice(
        format!("the workers on cores {far:?} are on another node than the card"),
        format!(
            "choose `cores` under [workers] from {}",
            cores::ranges(near)
        ),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_on_another_node_is_named_with_the_cores_to_use() {
        let judged = |workers: &[usize]| {
            let mut report = Report::default();
            check_numa_node(
                workers,
                Some(&[0, 1, 2, 3]),
                report.on("numa", Some("eth1")),
            );
            report.to_string()
        };
        assert!(judged(&[2, 3]).starts_with("ok"));
        let text = judged(&[3, 8]);
        assert!(
            text.contains("cores [8]") && text.contains("from 0-3"),
            "{text}"
        );
    }
}
