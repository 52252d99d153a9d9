//! picket on real Linux NIC drivers, in a QEMU guest. These tests need root and `.ci/guest`.

mod bonds;
mod doctor;
mod host_services;
mod igb;
mod others;
mod testbed;
mod virtio;
