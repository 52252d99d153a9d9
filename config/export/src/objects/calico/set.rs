//! NetworkSet and GlobalNetworkSet: addresses that selectors match by the set's labels.

use picket_model::{Cidr, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked};
use crate::objects::schema::Net;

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
