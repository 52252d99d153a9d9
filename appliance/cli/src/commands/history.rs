//! `picket history`

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use anyhow::{Context, bail};
use picket_analysis::diff::{Diff, Scope, diff};
use picket_control::reports::{KeptRevision, Revision};
use picket_control::{Command, InForce};
use picket_model::store::Reader;
use picket_model::text::Plain;
use picket_model::{Edit, Name, Policy, Ruleset};
use picket_policy::NameIndex;
use serde::Serialize;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;

/// How many rules and paths of each revision the list shows as text.
const SHOWN: usize = 5;
/// With more rules and endpoints than this, comparing paths takes too long to do for a whole list.
const MAX_LISTED_SIZE: usize = 20_000;

/// List the revisions of the rules that a running daemon has enforced, and what each changed
///
/// Paths are compared with the pods and Services of today.
#[derive(clap::Args)]
pub struct Arguments {
    /// Show all that this revision changed
    #[arg(conflicts_with_all = ["cluster", "limit"])]
    revision: Option<u64>,
    /// Only the revisions that changed this cluster's rules
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// Only the latest few
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    daemon: DaemonOptions,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    revision: &'a Revision,
    in_force: bool,
    /// The revision that it is compared with: the previous one that is kept.
    previous: Option<u64>,
    rules: Vec<RuleLine>,
    paths: Option<Diff>,
    /// Why `rules` or `paths` is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    incomplete: Option<String>,
    #[serde(skip)]
    shown: usize,
}

#[derive(Serialize)]
struct RuleLine {
    edit: Edit,
    title: Name,
    cluster: Option<Name>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let client = arguments.daemon.client()?;
    // This comes first, since it has the daemon write what is not yet on disk.
    let today =
        (client.get(Command::Policy).map_err(anyhow::Error::from)).and_then(|it: InForce| {
            Policy::load(&it.folder).context("cannot read the policy in force")
        });
    let kept: Vec<KeptRevision> = client.ask(Command::History)?.collect::<Result<_, _>>()?;
    let is_chosen = |at: &usize| {
        let it = &kept[*at].revision;
        arguments
            .revision
            .is_none_or(|number| number == it.revision)
            && (arguments.cluster.iter()).all(|cluster| it.clusters.contains(cluster))
    };
    let chosen = Vec::from_iter((0..kept.len()).filter(is_chosen));
    match (arguments.revision, &arguments.cluster, &today) {
        _ if !chosen.is_empty() => {}
        (Some(number), ..) => {
            bail!("revision {number} is not kept: `picket history` lists those that are")
        }
        (_, Some(cluster), Ok(today)) => {
            let known = NameIndex::of(today).check_group(cluster, "");
            known.map_err(|why| anyhow::Error::msg(Plain(why).to_string()))?;
        }
        _ => {}
    }
    let skipped = (arguments.limit).map_or(0, |limit| chosen.len().saturating_sub(limit));
    let mut comparer = Comparer {
        reader: Reader::default(),
        today,
        is_one: arguments.revision.is_some(),
    };
    let mut out = io::stdout().lock();
    for &at in &chosen[skipped..] {
        let previous = at.checked_sub(1).map(|at| &kept[at]);
        let mut entry = Entry {
            revision: &kept[at].revision,
            in_force: at + 1 == kept.len(),
            previous: previous.map(|it| it.revision.revision),
            rules: Vec::new(),
            paths: None,
            incomplete: None,
            shown: if comparer.is_one { usize::MAX } else { SHOWN },
        };
        if let Some(previous) = previous {
            let compared = comparer.compare([previous, &kept[at]], &mut entry);
            entry.incomplete = compared.err().map(|why| format!("{why:#}"));
        }
        arguments.daemon.write_line(&mut out, &entry)?;
    }
    out.flush()?;
    Ok(Exit::Success)
}

struct Comparer {
    /// It parses only the files that differ from those of the last revision read.
    reader: Reader,
    today: anyhow::Result<Policy>,
    is_one: bool,
}

impl Comparer {
    fn read(&mut self, kept: &KeptRevision) -> anyhow::Result<Ruleset> {
        let number = kept.revision.revision;
        let folder = kept.folder.as_ref();
        let folder = folder.with_context(|| format!("revision {number} is not saved yet"))?;
        Ok(Ruleset::of(&self.reader.read(folder)?))
    }

    fn compare(&mut self, [old, new]: [&KeptRevision; 2], entry: &mut Entry) -> anyhow::Result<()> {
        let (old, new) = (self.read(old)?, self.read(new)?);
        let changes = old.changes_to(&new).into_iter().map(|it| RuleLine {
            edit: it.edit,
            title: it.title,
            cluster: it.cluster,
        });
        entry.rules = changes.collect();
        let today = match &self.today {
            Ok(today) => today,
            Err(why) => bail!("paths are not compared: {why:#}"),
        };
        if !self.is_one && today.endpoints().count() + today.rules().count() > MAX_LISTED_SIZE {
            let number = entry.revision.revision;
            bail!("the policy is large, so only `picket history {number}` compares its paths");
        }
        let with_pods = |rules: &Ruleset| {
            let policy = rules
                .with_inventory(today)
                .context("paths are not compared");
            policy.map(|it| it.as_of(entry.revision.time))
        };
        let paths = diff(&with_pods(&old)?, &with_pods(&new)?, Scope::Border);
        entry.paths = Some(paths.context("there are too many paths to compare")?);
        Ok(())
    }
}

impl Display for Entry<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (it, number) = (self.revision, self.revision.revision);
        let owners = Vec::from_iter(it.clusters.iter().chain(&it.shared).map(Name::as_str));
        write!(f, "revision {number}  {}  {}", it.time, it.cause)?;
        if !owners.is_empty() {
            write!(f, "  {}", Plain(owners.join(", ")))?;
        }
        writeln!(f, "{}", if self.in_force { "  (in force)" } else { "" })?;
        if let Some(previous) = self.previous.filter(|it| it + 1 != number) {
            writeln!(
                f,
                "  since revision {previous}; those in between are not kept"
            )?;
        }
        for rule in self.rules.iter().take(self.shown) {
            writeln!(f, "  {} {}", rule.edit, Plain(&rule.title))?;
        }
        let mut more = self.rules.len().saturating_sub(self.shown) as u64;
        if let Some(paths) = &self.paths {
            let changes = paths.changes.iter().map(|it| it as &dyn Display);
            let terms = paths.terms.iter().map(|it| it as &dyn Display);
            let all = Vec::from_iter(changes.chain(terms));
            for change in all.iter().take(self.shown) {
                (change.to_string().lines()).try_for_each(|line| writeln!(f, "  {line}"))?;
            }
            more += all.len().saturating_sub(self.shown) as u64 + paths.omitted;
            if paths.changes.is_empty() {
                writeln!(f, "  No path across the border opens or closes.")?;
            }
        }
        match more {
            0 => {}
            _ if self.shown > SHOWN => writeln!(f, "  and {more} more")?,
            _ => writeln!(
                f,
                "  and {more} more, which `picket history {number}` lists"
            )?,
        }
        (self.incomplete.iter()).try_for_each(|why| writeln!(f, "  {}", Plain(why)))
    }
}
