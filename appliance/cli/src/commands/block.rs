//! `picket block`

use std::env;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use picket_control::reports::BlockOutcome;
use picket_control::{ClientError, Command};
use picket_fleet::FleetBlocks;
use picket_model::text::Plain;
use picket_model::{Policy, Ports, Timestamp};
use picket_policy::{Block, BlockRequest, Target};
use serde::Serialize;

use crate::blocking::{self, FleetOptions};
use crate::daemon::DaemonOptions;
use crate::exit::Exit;

/// More blocks or Services than this are counted, and not listed, unless JSON is asked for.
const LISTED: usize = 10;

/// Drop all traffic to and from an address, pod, workload, Service, namespace, node or cluster
///
/// When it returns, the block is in force and its open flows are cut. No policy can override it,
/// and it drops in audit mode too.
#[derive(clap::Args)]
pub struct Arguments {
    /// An address, a range, or CLUSTER[/NAMESPACE[/NAME]]
    #[arg(value_name = "END", required_unless_present = "from_file")]
    ends: Vec<Target>,
    /// Block each address or range in this file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    /// Block only connections to these ports, such as tcp/22, udp/5000-5100 or icmp
    #[arg(long = "port", value_name = "PORT", value_delimiter = ',')]
    ports: Vec<Ports>,
    /// End the block after this long, such as 90s, 1h or 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Why, for whoever finds the block later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Allow a whole cluster, or every address
    #[arg(long)]
    yes: bool,
    /// Only say how many flows it would cut
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    fleet: FleetOptions,
    /// With --fleet, check names against this export instead of a running daemon
    #[arg(long, requires = "fleet")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonOptions,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    block: &'a Block,
    /// By the whole command. It is not known for a fleet.
    flows_cut: Option<usize>,
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "blocked {}", self.block)
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (request, fleet) = (arguments.request()?, arguments.fleet.open()?);
    let (blocks, flows_cut) = match fleet {
        Some(fleet) => (arguments.block_fleet(&request, &fleet)?, None),
        None => {
            let mut outcome = arguments.ask(&request, true)?;
            arguments.announce(&outcome)?;
            if !arguments.dry_run {
                outcome = arguments.ask(&request, false)?;
            }
            if outcome.closes_audit {
                log::warn!("while a block is in force, the box fails closed even in audit mode");
            }
            if !outcome.has_state_dir {
                log::warn!("state_dir is not set, so a reboot may lift this block");
            }
            (outcome.blocks, Some(outcome.flows))
        }
    };
    let daemon = &arguments.daemon;
    if arguments.dry_run && !daemon.json {
        blocking::print_lines(daemon, ["This was a dry run, so nothing is blocked."])?;
    } else if blocks.len() > LISTED && !daemon.json {
        let line = format!("blocked {} ends: `picket blocks` lists them", blocks.len());
        blocking::print_lines(daemon, [line])?;
    } else {
        blocking::print_lines(daemon, blocks.iter().map(|block| Line { block, flows_cut }))?;
    }
    Ok(Exit::Success)
}

impl Arguments {
    fn request(&self) -> Result<BlockRequest> {
        let listed = self.from_file.as_deref().map(blocking::read_ends);
        let listed = listed.transpose()?.unwrap_or_default();
        let seconds = |time: Duration| {
            time.as_secs()
                .saturating_add((time.subsec_nanos() > 0).into())
        };
        Ok(BlockRequest {
            ends: self.ends.iter().cloned().chain(listed).collect(),
            ports: self.ports.clone(),
            seconds: self.duration.map(seconds),
            reason: self.reason.clone(),
            sudo_user: env::var("SUDO_USER").ok().map(Into::into),
        })
    }

    fn ask(&self, request: &BlockRequest, dry_run: bool) -> Result<BlockOutcome> {
        let (client, yes) = (self.daemon.client()?, self.yes);
        Ok(client
            .send(Command::Block { yes, dry_run }, request)?
            .first()?)
    }

    fn announce(&self, outcome: &BlockOutcome) -> Result<()> {
        let plural = if outcome.flows == 1 { "" } else { "s" };
        let line = format!("This cuts {} open flow{plural} on this box.", outcome.flows);
        match self.daemon.json {
            true => log::info!("{line}"),
            false => blocking::print_lines(&self.daemon, [line])?,
        }
        for service in outcome.services.iter().take(LISTED) {
            log::warn!(
                "the Service {} has a blocked backend, so connections to it across the border are \
                 dropped too",
                Plain(service)
            );
        }
        if let more @ 1.. = outcome.services.len().saturating_sub(LISTED) {
            log::warn!("so are those to {more} more Services");
        }
        Ok(())
    }

    fn block_fleet(&self, request: &BlockRequest, fleet: &FleetBlocks) -> Result<Vec<Block>> {
        self.check_for_fleet(request)?;
        let mut blocks = blocking::own_blocks(request)?;
        blocks.iter_mut().for_each(|it| it.terms.fleet = true);
        if !self.dry_run {
            let published =
                fleet.edit(|set| set.add(&blocks, Timestamp::now()).map_err(Error::msg));
            published.context("the fleet is not blocked; without --fleet, each box can be")?;
            log::info!("published: each box applies it as soon as its `picket sync` reaches NATS");
        }
        Ok(blocks)
    }

    /// Checks the request against `--policy`, or else a daemon on this machine. Addresses need neither.
    fn check_for_fleet(&self, request: &BlockRequest) -> Result<()> {
        let too_wide = if let Some(path) = &self.policy {
            let policy = Policy::load(path)?;
            request.check_names(&policy).map_err(Error::msg)?;
            request.too_wide(policy.clusters())
        } else {
            let has_names = (request.ends.iter()).any(|end| !matches!(end, Target::Range(None, _)));
            match self.ask(request, true) {
                Ok(outcome) => return self.announce(&outcome),
                Err(why) if !matches!(why.downcast_ref(), Some(ClientError::Connect { .. })) => {
                    return Err(why);
                }
                Err(_) if has_names => {
                    bail!("no daemon runs here to check names: give the export as --policy FOLDER")
                }
                Err(_) => request.too_wide(&[]),
            }
        };
        match too_wide.filter(|_| !self.yes) {
            Some(why) => bail!("{why}: add --yes to block it"),
            None => Ok(()),
        }
    }
}
