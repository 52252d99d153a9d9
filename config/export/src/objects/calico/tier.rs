//! Calico's tiers.

use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked, ensure};
use crate::objects::key::Key;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    /// Lower goes first. A tier without one has `f64::MAX`.
    pub order: f64,
    /// Whether it denies what none of its rules matches, once one of its policies selects the pod.
    pub isolates: bool,
}

impl Tier {
    pub const ADMIN: &str = "kube-admin";
    pub const DEFAULT: &str = "default";
    pub const BASELINE: &str = "kube-baseline";

    /// The tiers that exist without an object.
    pub fn built_in() -> [(&'static str, Self); 3] {
        let tier = |order, isolates| Self { order, isolates };
        [
            (Self::ADMIN, tier(1_000.0, false)),
            (Self::DEFAULT, tier(1_000_000.0, true)),
            (Self::BASELINE, tier(10_000_000.0, false)),
        ]
    }

    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        struct Spec {
            order: Option<f64>,
            default_action: Option<DefaultAction>,
        }
        #[derive(PartialEq, Deserialize)]
        enum DefaultAction {
            Deny,
            Pass,
        }
        field::top_level(object, &["spec"])?;
        let spec: Spec = field::or_default(object, "spec")?;
        let mut built_in = Self::built_in().into_iter();
        let fixed = built_in.find_map(|(name, tier)| (key.name == name).then_some(tier));
        let default = fixed.unwrap_or(Self {
            order: f64::MAX,
            isolates: true,
        });
        let tier = Self {
            order: spec.order.unwrap_or(default.order),
            isolates: (spec.default_action)
                .map_or(default.isolates, |it| it == DefaultAction::Deny),
        };
        let message = "Calico fixes the `order` and `defaultAction` of this tier: leave them out";
        ensure(fixed.is_none_or(|it| it == tier), "spec", message)?;
        Ok(tier)
    }
}
