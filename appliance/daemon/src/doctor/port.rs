//! The checks of one port.

use std::path::Path;

use picket_netdev::{Ethtool, Link, Netlink, PeerOffloads, XdpMode, peer_offloads};
use picket_xdp::{Interface, MAX_MTU, MAX_SINGLE_BUFFER_MTU, active_offloads};

use super::machine::{Kernel, core_list, setting};
use super::report::{Entry, Report};
use crate::config::Mode;
use crate::ports::{CHECKSUM_FIX, VLAN_FIX, peer_ethtool, quoted};
use crate::{Error, cores};

// Only attaching would tell for certain on every kernel, and that would close the port.
const ZERO_COPY_DRIVERS: [&str; 6] = ["i40e", "ice", "igc", "ixgbe", "mlx5_core", "stmmac"];
const OTHER_NATIVE_DRIVERS: [&str; 15] = [
    "bnxt_en",
    "ena",
    "gve",
    "hv_netvsc",
    "igb",
    "ixgbevf",
    "mana",
    "mlx4_en",
    "mvneta",
    "nfp",
    "qede",
    "sfc",
    "tun",
    "veth",
    "virtio_net",
];

pub struct Examination<'a> {
    interface: Interface,
    link: Link,
    /// The interface's name, as a word of a command.
    word: String,
    netlink: Netlink,
    ethtool: Ethtool,
    mode: Mode,
    /// The workers'.
    cores: &'a [usize],
    kernel: &'a Kernel,
}

impl<'a> Examination<'a> {
    pub fn of(
        name: &str,
        mode: Mode,
        cores: &'a [usize],
        kernel: &'a Kernel,
    ) -> Result<Self, Error> {
        let interface = Interface::find(name)?;
        let mut netlink = Netlink::open().map_err(Error::system("open a netlink socket"))?;
        let link = netlink
            .link(interface.index)
            .map_err(Error::system("read the port's settings"))?;
        let link = link.ok_or_else(|| picket_xdp::Error::NoInterface { name: name.into() })?;
        let ethtool = Ethtool::open().map_err(Error::system("open a socket"))?;
        Ok(Self {
            word: quoted(&link.name),
            interface,
            link,
            netlink,
            ethtool,
            mode,
            cores,
            kernel,
        })
    }

    pub fn run(mut self, report: &mut Report) -> Result<Interface, Error> {
        let name = self.interface.name.clone();
        let port = Some(name.as_str());
        self.role(report.on("port", port))?;
        self.driver(report.on("driver", port));
        self.xdp(report.on("xdp", port));
        self.queues(report.on("queues", port));
        self.rss(report.on("rss", port));
        self.offloads(report.on("offloads", port))?;
        self.mtu(report.on("mtu", port));
        self.numa(report.on("numa", port));
        Ok(self.interface)
    }

    fn role(&mut self, entry: Entry<'_>) -> Result<(), Error> {
        let addresses = self
            .netlink
            .addresses()
            .map_err(Error::system("list the addresses"))?;
        let address = addresses
            .iter()
            .find(|own| own.is_global && own.interface == self.interface.index);
        let word = &self.word;
        match (self.mode, address) {
            (Mode::Routed, _) if self.link.is_member => entry.fault(
                "a member of a bridge, a bond or a VRF cannot be a routed port",
                format!("ip link set dev {word} nomaster"),
            ),
            (Mode::Wire, Some(own)) => entry.advice(
                format!("nothing can reach {} on a port of a wire", own.address),
                format!("ip address flush dev {word}"),
            ),
            (Mode::Routed, None) => entry.advice(
                "it has no global address, which only an unnumbered link does without",
                format!("ip address add ADDRESS/LENGTH dev {word}"),
            ),
            _ if self.link.up && !self.link.carrier => entry.advice(
                "it has no link",
                "check the cable, and that the far end is up",
            ),
            _ if self.link.up => entry.ok("it has a link"),
            _ => entry.ok("it is down, and picket sets it up"),
        }
        Ok(())
    }

    fn driver(&self, entry: Entry<'_>) {
        let driver = self
            .ethtool
            .driver(&self.link.name)
            .unwrap_or_else(|_| "its driver".into());
        let runs_native = self.link.xdp.is_some_and(|xdp| xdp.mode == XdpMode::Native);
        if ZERO_COPY_DRIVERS.contains(&&*driver) {
            entry.ok(format!("{driver} has native XDP and zero-copy"));
        } else if runs_native || OTHER_NATIVE_DRIVERS.contains(&&*driver) {
            entry.ok(format!("{driver} has native XDP"));
        } else {
            entry.advice(
                format!("{driver} is not known to have native XDP, and generic XDP is slower"),
                format!(
                    "use virtio_net in a VM, or a card driven by one of {}",
                    ZERO_COPY_DRIVERS.join(", ")
                ),
            );
        }
    }

    fn xdp(&self, entry: Entry<'_>) {
        match picket_xdp::attached_mode(&self.link) {
            Ok(None) => entry.ok("no program is attached"),
            Ok(Some(XdpMode::Generic)) => entry.advice(
                "picket's program runs in generic mode, which is slower, and a restart keeps that mode",
                format!("stop picket, run `picket detach {}`, and start it: its log says why the driver refuses", self.word),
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
        let channels = self.ethtool.channels(&self.link.name).ok().flatten();
        let most = channels.map_or(queues, |channels| {
            channels.max_combined.max(channels.max_receive)
        });
        // A veth with fewer queues than its peer refuses native XDP, so it keeps all that it has.
        let is_veth = self
            .ethtool
            .driver(&self.link.name)
            .is_ok_and(|driver| driver == "veth");
        let best = if is_veth { most } else { workers.min(most) };
        let setting = match channels {
            Some(channels) if channels.max_combined == 0 => format!("rx {best} tx {best}"),
            _ => format!("combined {best}"),
        };
        let resize = format!("ethtool -L {} {setting}", self.word);
        if queues < workers.min(most) {
            entry.advice(format!("{state}; some workers send through others"), resize);
        } else if queues < workers {
            entry.advice(
                format!("{state}; some workers send through others, and the device has no more"),
                format!("give the device {workers} queues in the hypervisor, or use fewer `cores`"),
            );
        } else if !queues.is_multiple_of(workers) && channels.is_some() && !is_veth {
            entry.advice(
                format!("{state}; some workers serve more than others"),
                resize,
            );
        } else {
            entry.ok(state);
        }
    }

    fn rss(&self, entry: Entry<'_>) {
        let queues = self.interface.queues.receive;
        let table = self
            .ethtool
            .rss(&self.link.name)
            .map(|rss| rss.table)
            .unwrap_or_default();
        let used = (0..queues).filter(|queue| table.contains(queue)).count();
        if queues == 1 {
            entry.ok("one queue needs none");
        } else if table.is_empty() {
            entry.ok("the driver shows no Toeplitz table, so workers hand flows to their owners");
        } else if used < queues as usize {
            entry.advice(
                format!("it uses {used} of {queues} queues"),
                format!("ethtool -X {} equal {queues}", self.word),
            );
        } else {
            entry.ok(format!("it uses all {queues} queues"));
        }
    }

    fn offloads(&self, entry: Entry<'_>) -> Result<(), Error> {
        let mut harmful = active_offloads(&self.link)?;
        harmful.retain(|offload| offload.starts_with("rx-"));
        let is_attached = matches!(picket_xdp::attached_mode(&self.link), Ok(Some(_)));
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
                format!(
                    "ethtool -K {} {} off  # if it is fixed, turn it off in the card's or the hypervisor's settings",
                    self.word,
                    harmful.join(" off ")
                ),
            ),
            PeerOffloads::OutOfSight => entry.advice(
                "its veth peer is out of sight; unless the peer's offloads are off, TCP and UDP fail",
                format!("ethtool -K PEER {both}"),
            ),
            _ if harmful.is_empty() => entry.ok("none that harms is on"),
            _ => entry.ok(format!("picket turns off {}", harmful.join(", "))),
        }
        Ok(())
    }

    fn mtu(&self, entry: Entry<'_>) {
        let mtu = self.link.mtu;
        let lower_to = |mtu: u32| format!("ip link set dev {} mtu {mtu}", self.word);
        if mtu > MAX_SINGLE_BUFFER_MTU && self.kernel.is_before([6, 6]) {
            entry.fault(
                format!("{mtu} takes Linux 6.6 or later"),
                lower_to(MAX_SINGLE_BUFFER_MTU),
            );
        } else if mtu > MAX_MTU {
            entry.fault(
                format!("{mtu} is over the limit of {MAX_MTU}"),
                lower_to(9000),
            );
        } else {
            entry.ok(mtu.to_string());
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
        judge_distance(self.cores, near.as_deref(), entry);
    }
}

fn judge_distance(workers: &[usize], near: Option<&[usize]>, entry: Entry<'_>) {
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
            judge_distance(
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
