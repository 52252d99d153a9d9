//! Antrea's tiers.

use picket_model::Name;
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked, ensure};
use crate::objects::key::Key;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    /// Lower goes first.
    pub priority: u8,
}

impl Tier {
    pub const APPLICATION: (&str, u8) = ("application", 250);
    pub const BASELINE: (&str, u8) = ("baseline", 253);

    /// The tiers that exist without an object.
    pub const BUILT_IN: [(&str, u8); 6] = [
        ("emergency", 50),
        ("securityops", 100),
        ("networkops", 150),
        ("platform", 200),
        Self::APPLICATION,
        Self::BASELINE,
    ];

    /// The tier that a policy means by `written`. Antrea takes the built-in names with capitals too.
    pub(super) fn name(written: Name) -> Name {
        let mut names = Self::BUILT_IN.iter().map(|(name, _)| *name);
        match names.find(|name| name.eq_ignore_ascii_case(&written)) {
            Some(name) => name.into(),
            None if written.is_empty() => Self::APPLICATION.0.into(),
            None => written,
        }
    }

    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            priority: u8,
            #[serde(rename = "description")]
            _description: Option<Name>,
        }
        let Spec { priority, .. } = field::spec(object)?;
        let mut last_two = [Self::APPLICATION, Self::BASELINE].into_iter();
        let (is_valid, message) = match last_two.find(|(name, _)| key.name == name) {
            Some((_, fixed)) => (priority == fixed, format!("this tier's is always {fixed}")),
            None => (
                priority < Self::APPLICATION.1,
                format!("expected less than {}", Self::APPLICATION.1),
            ),
        };
        ensure(is_valid, "spec.priority", message)?;
        Ok(Self { priority })
    }
}
