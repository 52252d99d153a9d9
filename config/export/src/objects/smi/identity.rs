//! Parses IdentityBinding.

use picket_model::Name;
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked, ensure};
use crate::objects::schema::KubeSelector;

/// SMI's wildcard for a name, kind, method or path.
pub const ANY: &str = "*";

/// An `IdentityBinding`'s schemes. A pod has the identity if it matches any of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Identities {
    pub service_account: Option<Name>,
    pub pod_label_selector: Option<KubeSelector>,
    pub spiffe_identities: Vec<Name>,
}

impl Identities {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            schemes: Identities,
        }
        let schemes = field::spec::<Spec>(object)?.schemes;
        let has_both = schemes.service_account.is_some() && schemes.pod_label_selector.is_some();
        ensure(
            !has_both,
            "spec.schemes",
            "set `serviceAccount` or `podLabelSelector`, not both",
        )?;
        Ok(schemes)
    }

    pub fn of_account(name: &Name) -> Self {
        Self {
            service_account: Some(name.clone()),
            ..Self::default()
        }
    }
}
