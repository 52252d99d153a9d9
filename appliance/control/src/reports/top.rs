//! The busiest paths and rules.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_policy::Citation;
use serde::{Deserialize, Serialize};

use super::Connection;

#[derive(Debug, Serialize, Deserialize)]
pub struct Top {
    pub paths: Vec<Talker>,
    pub rules: Vec<RuleHits>,
}

/// The flows from one address to one address and port, in both directions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Talker {
    #[serde(flatten)]
    pub connection: Connection,
    /// What decides one of the flows now.
    #[serde(default)]
    pub rule: Option<Citation>,
    pub flows: u64,
    pub bytes_per_second: u64,
    pub packets_per_second: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleHits {
    pub rule: Citation,
    /// Since the daemon started.
    pub hits: u64,
}

impl Display for Top {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:>12} {:>10} {:>7}  PATH",
            "BYTES/S", "PACKETS/S", "FLOWS"
        )?;
        for path in &self.paths {
            let (bytes, packets) = (path.bytes_per_second, path.packets_per_second);
            writeln!(
                f,
                "{bytes:>12} {packets:>10} {:>7}  {}",
                path.flows, path.connection
            )?;
            (path.rule.iter()).try_for_each(|rule| writeln!(f, "{:33}by {rule}", ""))?;
        }
        let stages = self.rules.iter().map(|it| it.rule.stage.len().min(40));
        let width = stages.max().unwrap_or_default().max("STAGE".len());
        writeln!(
            f,
            "\n{:>12} {:<7} {:width$}  RULE",
            "HITS", "ACTION", "STAGE"
        )?;
        for RuleHits { rule, hits } in &self.rules {
            let (action, stage) = (rule.action, Plain(&rule.stage));
            writeln!(f, "{hits:>12} {action:<7} {stage:width$}  {rule}")?;
        }
        Ok(())
    }
}
