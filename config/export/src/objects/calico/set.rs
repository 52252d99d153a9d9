//! NetworkSet and GlobalNetworkSet: addresses that selectors match by the set's labels.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use picket_model::{Cidr, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked};
use crate::objects::schema::{Address, Range};

/// A range or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct Net(pub Cidr);

impl TryFrom<Name> for Net {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        match text.contains('/') {
            true => Range::try_from(text).map(|range| Self(range.0)),
            false => Address::try_from(text).map(|address| Self(address.0.into())),
        }
    }
}

pub fn all_addresses() -> [Cidr; 2] {
    let firsts: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    firsts.map(|first| IpNet::new_assert(first, 0).into())
}

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkSet {
    /// `None` if the set is invalid, so that it may hold any address.
    pub nets: Option<Vec<Cidr>>,
    /// Whether it lists DNS names, as Calico Enterprise allows.
    pub has_domains: bool,
}

impl NetworkSet {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        struct Spec {
            nets: Vec<Net>,
            allowed_egress_domains: Vec<Name>,
        }
        field::top_level(object, &["spec"])?;
        let spec: Spec = field::or_default(object, "spec")?;
        Ok(Self {
            nets: Some(spec.nets.iter().map(|net| net.0).collect()),
            has_domains: !spec.allowed_egress_domains.is_empty(),
        })
    }

    pub fn closed() -> Self {
        Self {
            nets: None,
            has_domains: false,
        }
    }
}
