//! Nodes.

use std::net::IpAddr;

use picket_model::{Cidr, Name};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked};
use super::schema::{self, Range};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<Cidr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    first: Name,
    #[serde(rename = "podCIDRs")]
    all: Vec<Range>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Listed>,
}

/// An address or a host name.
#[derive(Deserialize)]
struct Listed {
    address: Name,
}

impl Node {
    pub fn read(object: &Value) -> Checked<Self> {
        let mut spec: Spec = field::or_default(object, "spec")?;
        if spec.all.is_empty() && !spec.first.is_empty() {
            let first = field::required(&object["spec"], "podCIDR");
            spec.all.push(first.map_err(|error| error.within("spec"))?);
        }
        let status: Status = field::or_default(object, "status")?;
        let mut addresses = Vec::new();
        for listed in status.addresses {
            addresses.extend(schema::address(&listed.address).filter(|a| !addresses.contains(a)));
        }
        Ok(Self {
            addresses,
            pod_cidrs: spec.all.into_iter().map(|range| range.0).collect(),
        })
    }
}
