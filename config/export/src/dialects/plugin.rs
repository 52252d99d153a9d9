//! What a network plugin's own policy language provides to the export.

use std::fmt;

use picket_model::{Document, Name};

use super::stages::{Stages, Tier};
use crate::objects::{Inventory, Key};
use crate::world::{ClusterState, World};

/// A plugin's allows can lift NetworkPolicy's isolation, so its rules share their stages with those
/// of Kubernetes' own kinds.
pub trait Plugin {
    /// In lower case. It becomes part of a stage's name.
    fn name(&self) -> &'static str;

    /// Whether `cluster` has a policy of this plugin that applies to pods.
    fn is_used(&self, cluster: &ClusterState<'_>) -> bool;

    /// The policies that name a tier which does not exist. [`Self::lower`] must deny all traffic of
    /// their subjects, before any other rule.
    fn missing_tiers<'a>(&self, _inventory: &'a Inventory) -> Vec<MissingTier<'a>> {
        Vec::new()
    }

    /// Runs once, before any rule is written, whether or not a cluster uses the plugin.
    fn prepare(&self, _world: &World<'_>, _out: &mut Document) {}

    /// Writes the plugin's rules, with NetworkPolicy and the admin kinds where the plugin puts them.
    /// Returns the tiers of the stages, which must include those of the 2020 draft.
    fn lower(&self, stages: &Stages<'_>, out: &mut Document) -> Vec<Tier>;
}

/// A policy, and the tier that it names.
pub struct MissingTier<'a>(pub &'a Key, pub &'a Name);

impl MissingTier<'_> {
    /// The name of the rule that replaces the policy.
    pub const RULE: &'static str = "(its tier is missing)";
}

impl fmt::Display for MissingTier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spec.tier: there is no Tier `{}`", self.1)
    }
}
