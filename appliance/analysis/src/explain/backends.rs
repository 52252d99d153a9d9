//! The backends of a Service that has no address, which are judged as direct connections.

use std::net::IpAddr;

use picket_model::{Backend, Port, Service};

/// Each backend of `port` that could get a connection, with its target port. Addresses are those
/// that the Service's cluster sees.
pub(super) fn of(service: &Service, port: Port) -> Vec<(IpAddr, Port)> {
    let (mut backends, target) = (Vec::new(), |number| Port::new(port.protocol, number));
    let entries = service.ports.iter().filter(|it| it.port == port);
    for backend in entries.flat_map(|it| &it.backends) {
        match backend {
            Backend::Address(socket) => backends.push((socket.ip(), target(socket.port()))),
            Backend::Pool { name, port } => {
                backends.extend(service.pools[name].iter().map(|&it| (it, target(*port))));
            }
        }
    }
    let is_ready = |(address, _): &(IpAddr, Port)| !service.terminating.contains(address);
    if backends.iter().any(is_ready) {
        backends.retain(is_ready);
    }
    backends
}
