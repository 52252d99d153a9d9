//! Adds stages, rules and isolations to the document.

use picket_model::{
    Action, AllowOrDeny, Document, End, Isolation, Name, Ports, RequestMatch, Rule, Selector, Stage,
};

use crate::world::budget::{Allowance, Metered};

/// Declares a stage that allows any connection that none of its tiers decides.
pub fn declare(out: &mut Document, name: &Name, subject: End, view: Option<&Name>, tiers: &[&str]) {
    out.stages.push(Stage {
        name: name.clone(),
        subject,
        view: view.cloned(),
        sees_dialled: false,
        border: false,
        tiers: tiers.iter().map(|&tier| tier.into()).collect(),
        default: AllowOrDeny::Allow,
    });
}

/// The connections that a rule matches.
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

/// Selects every address that is located in `cluster`.
pub fn located(cluster: &Name) -> Selector {
    Selector {
        cluster: Some(cluster.clone()),
        ..Selector::default()
    }
}

/// Selects the pods that `cluster` owns, wherever they run, and its other addresses.
pub fn owned(cluster: &Name) -> Selector {
    Selector {
        owner: Some(cluster.clone()),
        ..Selector::default()
    }
}

/// Writes the rules of one object into one tier.
pub struct RuleWriter<'a> {
    pub stage: &'a Name,
    pub tier: &'a str,
    pub origin: &'a Name,
}

impl RuleWriter<'_> {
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
            requests: None,
            encrypted_http: Default::default(),
            border: None,
        });
    }

    /// Pays for a rule, and adds it. Every rule that comes from a cluster's object is added this way.
    pub fn metered_rule(
        &self,
        allowance: &Allowance<'_>,
        out: &mut Document,
        name: impl Into<Name>,
        action: Action,
        traffic: Traffic,
    ) -> Metered {
        let (name, selectors) = (name.into(), traffic.from.iter().chain(&traffic.to));
        allowance.spend_rule(self.origin.len() + name.len(), selectors, &traffic.ports)?;
        self.rule(out, name, action, traffic);
        Ok(())
    }

    /// Adds a rule that matches only `requests`. An empty list matches nothing. If an entry has no
    /// test, the rule matches whole connections.
    pub fn request_rule(
        &self,
        out: &mut Document,
        name: impl Into<Name>,
        action: Action,
        traffic: Traffic,
        requests: Vec<RequestMatch>,
    ) {
        let at = out.rules.len();
        if !requests.is_empty() {
            self.rule(out, name, action, traffic);
        }
        if let Some(rule) = out.rules.get_mut(at) {
            rule.requests = Some(requests).filter(|it| !it.iter().any(RequestMatch::is_any));
        }
    }

    /// Pays for a [`Self::request_rule`], and adds it.
    pub fn metered_request_rule(
        &self,
        allowance: &Allowance<'_>,
        out: &mut Document,
        name: impl Into<Name>,
        action: Action,
        traffic: Traffic,
        requests: Vec<RequestMatch>,
    ) -> Metered {
        let (name, selectors) = (name.into(), traffic.from.iter().chain(&traffic.to));
        allowance.spend_requests(&requests)?;
        allowance.spend_rule(self.origin.len() + name.len(), selectors, &traffic.ports)?;
        self.request_rule(out, name, action, traffic, requests);
        Ok(())
    }

    pub fn metered_isolate(
        &self,
        allowance: &Allowance<'_>,
        out: &mut Document,
        subject: Selector,
    ) -> Metered {
        allowance.spend_rule(self.origin.len(), [&subject], &[])?;
        self.isolate(out, subject);
        Ok(())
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
