//! One module for each policy language. Each reads its own kinds and lowers them to stages and
//! rules; `docs/dialects` says what they mean.

pub mod admin;
pub mod direction;
pub mod draft;
pub mod kuma;
pub mod liqo;
pub mod network_policy;
pub mod smi;

use picket_model::{
    Action, AllowOrDeny, Document, End, Isolation, Name, Ports, Rule, Selector, Stage,
};

/// Declares a stage that allows whatever its tiers leave undecided.
fn declare(out: &mut Document, name: &Name, subject: End, view: Option<&Name>, tiers: &[&str]) {
    out.stages.push(Stage {
        name: name.clone(),
        subject,
        view: view.cloned(),
        tiers: tiers.iter().map(|&tier| tier.into()).collect(),
        default: AllowOrDeny::Allow,
    });
}

/// The connections that a rule speaks of.
#[derive(Clone)]
pub struct Traffic {
    pub from: Vec<Selector>,
    pub to: Vec<Selector>,
    pub ports: Vec<Ports>,
}

impl Traffic {
    pub fn all_ports(from: Vec<Selector>, to: Vec<Selector>) -> Self {
        let ports = vec![Ports::Any];
        Self { from, to, ports }
    }
}

pub fn anyone() -> Vec<Selector> {
    vec![Selector::default()]
}

/// Where one object's rules go.
pub struct Slot<'a> {
    pub stage: &'a Name,
    pub tier: &'a str,
    pub origin: &'a Name,
}

impl Slot<'_> {
    /// Adds a rule, unless it could match nothing.
    pub fn rule(
        &self,
        out: &mut Document,
        name: impl Into<Name>,
        action: Action,
        traffic: Traffic,
    ) {
        let Traffic { from, to, ports } = traffic;
        if from.is_empty() || to.is_empty() || ports.is_empty() {
            return;
        }
        out.rules.push(Rule {
            origin: self.origin.clone(),
            name: name.into(),
            stage: self.stage.clone(),
            tier: self.tier.into(),
            action,
            from,
            to,
            ports,
        });
    }

    pub fn isolate(&self, out: &mut Document, subject: Selector) {
        out.isolations.push(Isolation {
            origin: self.origin.clone(),
            stage: self.stage.clone(),
            tier: self.tier.into(),
            subjects: vec![subject],
        });
    }
}
