//! Makes rules that keep the traffic that was seen, and close the rest.
//!
//! `evidence` decides which rows show a need. `needs` judges those again, so that nothing is opened
//! that the policy in force denies, and learns which of its grants they use. `border` and
//! `network_policy` write the two forms.

mod border;
mod evidence;
mod inventory;
mod labels;
mod needs;
mod network_policy;
mod quote;
mod suggestion;
mod unused;

use picket_policy::Snapshot;

use self::inventory::Inventory;
pub use self::suggestion::{Form, LeftOut, Options, Suggestion, Unused};
use crate::report::Traffic;

/// `snapshot` is the policy in force, compiled for the box's sides.
pub fn suggest(
    traffic: &Traffic,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<Suggestion, String> {
    let inventory = Inventory::of(snapshot);
    let (seen, mut left_out) = evidence::weigh(&traffic.rows, &inventory);
    let needs = needs::judge(seen, &inventory, options, &mut left_out);
    let rules = match options.form {
        Form::Border => border::write(&needs, snapshot, &mut left_out)?,
        Form::NetworkPolicy => network_policy::write(&needs, &inventory, options, &mut left_out),
    };
    let unused = unused::grants(&needs, &inventory);
    Ok(Suggestion::new(
        options.form,
        &traffic.coverage,
        rules,
        left_out,
        unused,
    ))
}

#[cfg(test)]
mod tests;
