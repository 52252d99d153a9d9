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
        virtio.start("native XDP, copy mode")?;
        virtio.check_wire(1500)?;
    }
    Ok(())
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
