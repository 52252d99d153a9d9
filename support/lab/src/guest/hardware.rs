//! The choices of a guest's kernel and devices, as QEMU's arguments.

/// An emulated card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nic {
    /// Intel's 82576. Its driver has zero-copy.
    Igb,
    /// With four pairs of queues.
    Virtio,
    /// virtio-net behind the DMA API, which is what its driver needs for zero-copy.
    VirtioZeroCopy,
    /// Its driver has no native XDP.
    E1000e,
    Vmxnet3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// The newest that Debian has.
    New,
    /// Debian 12's Linux 6.1.
    Old,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cabling {
    /// Each NIC leads to a host.
    ToHosts,
    /// The NICs are connected to each other.
    Loopback,
    /// There are four NICs. Each leads to a virtio NIC of the guest itself, from `eth4` to `eth7`,
    /// so that the hosts can use what only the guest's kernel has.
    Inside,
}

#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub nic: Nic,
    pub kernel: Kernel,
    pub cabling: Cabling,
    /// One core, on which every instruction takes one nanosecond. Otherwise there are two cores.
    pub counts_instructions: bool,
}

impl Hardware {
    pub fn with(nic: Nic) -> Self {
        Self {
            nic,
            kernel: Kernel::New,
            cabling: Cabling::ToHosts,
            counts_instructions: false,
        }
    }

    /// In the order that gives the NICs their names.
    pub(super) fn modules(self) -> String {
        let own = match self.nic {
            Nic::Igb => "igb",
            Nic::Virtio | Nic::VirtioZeroCopy => "virtio_pci virtio_net",
            Nic::E1000e => "e1000e",
            Nic::Vmxnet3 => "vmxnet3",
        };
        match self.cabling {
            Cabling::Inside => format!("{own} virtio_pci virtio_net"),
            _ => own.into(),
        }
    }

    pub(super) fn arguments(self) -> String {
        let device = match self.nic {
            Nic::Igb => "igb",
            Nic::Virtio => "virtio-net-pci,mq=on,vectors=10",
            Nic::VirtioZeroCopy => "virtio-net-pci,iommu_platform=on,disable-legacy=on",
            Nic::E1000e => "e1000e",
            Nic::Vmxnet3 => "vmxnet3",
        };
        // In zero-copy mode virtio_net sends its header from a stray address just above 1 GiB. This
        // guest has no memory there, so the header reads as zeroes and the driver works.
        let mut line = "-M q35 -accel tcg -m 1024".to_owned();
        line += if self.counts_instructions {
            // Without these features the guest copies by words. A string instruction would count
            // once for every byte.
            " -icount shift=0 -cpu max,-erms,-fsrm,-fsrs,-fzrm,-fsrc"
        } else {
            " -smp 2 -cpu max"
        };
        let queues = if self.nic == Nic::Virtio { 4 } else { 1 };
        let nics = if self.cabling == Cabling::Inside {
            8
        } else {
            2
        };
        for n in 0..nics {
            // A bond aggregates only members that report their speed.
            let far_end = "virtio-net-pci,speed=1000,duplex=full";
            let device = if n < 4 { device } else { far_end };
            let cable = match self.cabling {
                Cabling::ToHosts => {
                    format!("tap,ifname=tap{n},script=no,downscript=no,queues={queues}")
                }
                Cabling::Loopback => "hubport,hubid=0".into(),
                Cabling::Inside => format!("hubport,hubid={}", n % 4),
            };
            line += &format!(
                " -netdev {cable},id=cable{n} -device pcie-root-port,id=slot{n},chassis={} \
                 -device {device},bus=slot{n},netdev=cable{n},mac=02:00:00:00:01:0{n},romfile=",
                n + 1
            );
            // A hub stalls its sender unless some port can receive, and a card that is down cannot.
            if n >= 4 {
                line += &format!(" -netdev hubport,hubid={},id=sink{n}", n % 4);
            }
        }
        line
    }
}
