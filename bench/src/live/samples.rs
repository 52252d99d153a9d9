//! Collects the values of one measure, and reports their medians and ratios.

use std::collections::BTreeMap;

use super::contender::Kind;
use crate::report::Report;
use crate::stats::{median, median_ratio};

/// For each contender, one value per round.
#[derive(Default)]
pub struct Samples(BTreeMap<Kind, Vec<f64>>);

impl Samples {
    pub fn push(&mut self, kind: Kind, value: f64) {
        self.0.entry(kind).or_default().push(value);
    }

    pub fn median(&self, kind: Kind) -> Option<f64> {
        self.0.get(&kind).map(|values| median(values))
    }

    pub fn report_medians(&self, measure: &str, report: &mut Report) {
        for (kind, values) in &self.0 {
            report.figure(measure, kind.name(), median(values));
        }
    }

    pub fn report_ratios(&self, measure: &str, report: &mut Report) {
        for (peer, theirs) in self.0.iter().filter(|(kind, _)| **kind != Kind::Picket) {
            let ratio = median_ratio(&self.0[&Kind::Picket], theirs);
            report.ratio(&format!("{measure}_vs_{}", peer.name()), ratio);
        }
    }
}
