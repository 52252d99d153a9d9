//! A Service with its backends.

use std::net::IpAddr;

use picket_model::Port;

use crate::objects::{Entry, Service};

pub struct Served<'a> {
    pub service: &'a Entry<Service>,
    /// The positions among the cluster's pods of those that its selector picks.
    pub selected: Vec<usize>,
    /// From its slices or, if it has none, from its selector.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Copy)]
pub struct Backend {
    /// The Service's own port.
    pub port: Port,
    /// As the Service's cluster sees it.
    pub address: IpAddr,
    pub target: Port,
}
