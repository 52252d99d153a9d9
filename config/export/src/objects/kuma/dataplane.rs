//! Parses Dataplane, Kuma's record of one proxy.

use std::net::IpAddr;

use picket_model::{Labels, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked};
use crate::objects::schema;

#[derive(Clone, Debug, PartialEq)]
pub struct Dataplane {
    pub mesh: Option<Name>,
    pub address: Option<IpAddr>,
    pub inbounds: Vec<Inbound>,
    /// A gateway has tags in place of inbounds.
    pub gateway: Option<Labels>,
    /// The ports on which it is a zone ingress or zone egress.
    pub listeners: Vec<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Inbound {
    pub port: u16,
    pub name: Name,
    pub state: Name,
    #[serde(deserialize_with = "schema::labels")]
    pub tags: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    networking: Networking,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Networking {
    address: Name,
    inbound: Vec<Inbound>,
    gateway: Option<Inbound>,
    listeners: Vec<Inbound>,
}

impl Dataplane {
    pub fn read(object: &Value) -> Checked<Self> {
        let networking = field::or_default::<Spec>(object, "spec")?.networking;
        Ok(Self {
            mesh: field::optional(object, "mesh")?,
            address: schema::address(&networking.address),
            inbounds: networking.inbound,
            listeners: networking.listeners.iter().map(|it| it.port).collect(),
            gateway: networking.gateway.map(|gateway| gateway.tags),
        })
    }
}
