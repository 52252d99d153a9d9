//! virtio_net, the driver of most VMs.

use anyhow::Result;
use picket_lab::guest::{Hardware, Kernel, Nic};
use picket_lab::needs;

use crate::testbed::{Testbed, forcing_zero_copy, spinning};

#[test]
fn a_device_with_several_queues_carries_every_size_on_both_kernels() -> Result<()> {
    needs!(guest);
    for kernel in [Kernel::New, Kernel::Old] {
        let mut virtio = Testbed::boot(Hardware {
            kernel,
            ..Hardware::with(Nic::Virtio)
        })?;
        if kernel == Kernel::Old {
            jumbo_frames_are_refused_before_a_port_is_touched(&mut virtio)?;
        }
        virtio.start("native XDP, copy mode")?;
        virtio.check_wire(1500)?;
    }
    Ok(())
}

fn jumbo_frames_are_refused_before_a_port_is_touched(guest: &mut Testbed) -> Result<()> {
    guest.set_mtu(9000)?;
    let before = guest.run("ip link")?;
    for (command, status) in [("doctor", 1), ("run", 2)] {
        let ended = guest.try_run(&format!("picket {command} --config /picket.toml"))?;
        let has_remedy = ended.1.contains("Linux 6.6") && ended.1.contains("eth0 mtu 3558");
        assert!(ended.0 == status && has_remedy, "{ended:?}");
    }
    assert_eq!(guest.run("ip link")?, before);
    guest.set_mtu(1500)
}

#[test]
fn zero_copy_is_used_only_when_it_is_written() -> Result<()> {
    needs!(guest);
    let mut virtio = Testbed::boot(Hardware::with(Nic::VirtioZeroCopy))?;
    virtio.configure(spinning)?;
    virtio.start("native XDP, copy mode")?;
    virtio.check_tcp()?;

    virtio.stop_picket("TERM")?;
    virtio.configure(forcing_zero_copy)?;
    virtio.start("native XDP, zero-copy mode")?;
    virtio.check_wire(1500)?;

    virtio.stop_picket("TERM")?;
    virtio.configure(|text| forcing_zero_copy(spinning(text)))?;
    virtio.start("native XDP, zero-copy mode, busy polling")?;
    virtio.check_wire(1500)
}
