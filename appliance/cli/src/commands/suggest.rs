//! `picket suggest`

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use picket_control::reports::Filter;
use picket_control::{Command, InForce};
use picket_model::{Name, Policy};
use picket_policy::{Compiler, Sides};
use picket_traffic::Traffic;
use picket_traffic::suggest::{Form, Options, suggest};

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;
use crate::time::Past;

/// A shorter record has probably not seen the nightly jobs.
const DAY: Duration = Duration::from_secs(86_400);

/// Print the smallest rules that keep the traffic that was seen, and close the rest
///
/// The comments at the top list the traffic that was left out, such as scans, and the rules in
/// force that nothing used. It changes nothing: export the rules, and check them with `plan`.
#[derive(clap::Args)]
pub struct Arguments {
    /// What to write: border, for a border.toml, or network-policy
    #[arg(long = "as", value_name = "FORM", default_value = "border")]
    form: Form,
    /// Only traffic since then, such as 7d or 2027-01-05T03:00:00Z [default: the whole record]
    #[arg(long, value_name = "AGE")]
    since: Option<Past>,
    /// Only the NetworkPolicies of this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// Also allow what crossed only because of audit mode, unless a rule denies it
    #[arg(long)]
    include_audited: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let options = Options {
        form: arguments.form,
        cluster: arguments.cluster,
        include_audited: arguments.include_audited,
    };
    ensure!(
        options.cluster.is_none() || options.form == Form::NetworkPolicy,
        "a border.toml is for all clusters: use --cluster only with `--as network-policy`"
    );
    let client = arguments.daemon.client()?;
    let in_force: InForce = client.get(Command::Policy)?;
    let policy = Policy::load(&in_force.folder).context("cannot read the policy in force")?;
    let snapshot = Compiler::new(Sides::new(&in_force.sides)).compile(&policy)?;
    if let Some(name) = (options.cluster.iter()).find(|it| snapshot.cluster_id(it).is_none()) {
        let known = Vec::from_iter(policy.clusters().iter().map(|it| it.name.as_str()));
        bail!(
            "no cluster is named `{name}`: give one of {}",
            known.join(", ")
        );
    }

    let items = client.ask(Command::Traffic {
        filter: Filter::default(),
        since: Past::or_ever(arguments.since),
    })?;
    let traffic: Traffic = items.collect::<Result<_, _>>()?;
    let coverage = &traffic.coverage;
    if let Some(why) = &coverage.unreadable {
        bail!("the record cannot be read, so the rules would close traffic that it has: {why}");
    }
    for warning in coverage.warnings() {
        log::warn!("{warning}");
    }
    let period = coverage.since.zip(coverage.until);
    let length = period.map(|(since, until)| Duration::from_secs(until.0.saturating_sub(since.0)));
    if let Some(length) = length.filter(|length| *length < DAY) {
        let length = humantime::format_duration(length);
        log::warn!("this is the traffic of only {length}: what runs less often will be closed");
    }

    let suggestion = suggest(&traffic, &snapshot, &options).map_err(|why| anyhow!(why))?;
    if !suggestion.left_out.is_empty() {
        log::warn!("some traffic that crossed is left out: the comments at the top say why");
    }
    output::print(&suggestion, arguments.daemon.json)?;
    Ok(Exit::Success)
}
