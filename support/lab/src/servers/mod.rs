//! Real servers for tests and benchmarks, which `.ci/tools` installs. Each one listens on loopback
//! or in a namespace, keeps its files in a folder of its own, and ends when it is dropped.

mod fault_proxy;
mod https;
mod kube;
mod launch;
mod nats;
mod pki;

pub use fault_proxy::FaultProxy;
pub use https::Https;
pub use kube::{Kube, KubeOptions};
pub use launch::{await_ready, free_port, tool};
pub use nats::Nats;
pub use pki::{Authority, Identity};
