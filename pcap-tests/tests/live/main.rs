//! The real `picket` binary between real sockets, in network namespaces. These tests need root.

mod changes;
mod control;
mod demo;
mod doctor;
mod failover;
mod filtering;
mod kubectl;
mod lifecycle;
mod links;
mod liqo;
mod local_users;
mod loopback;
mod metrics;
mod monitoring;
mod notify;
mod operator;
mod overload;
mod ports;
mod reload;
mod restart;
mod routed;
mod shares;
mod stale;
mod startup;
mod state_dir;
mod tutorial;
