//! The real `picket` binary between real sockets, in network namespaces. These tests need root.

mod demo;
mod filtering;
mod lifecycle;
mod links;
mod liqo;
mod metrics;
mod overload;
mod reload;
mod routed;
mod startup;
