//! `picket replay`

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use picket_analysis::replay::{
    Capture, DropWriter, Error, InterfaceMapping, Replayer, Report, SideMap, Summary,
};
use picket_daemon::Config;
use picket_engine::MAX_WORKERS;
use picket_engine::settings::Mode;

use crate::exit::Exit;
use crate::input;

/// Run a capture through the engine, and print each packet's verdict
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long, required_unless_present = "config")]
    policy: Option<PathBuf>,
    /// Take the engine's settings from this picket.toml, and its policy unless --policy is given
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A pcap or pcapng file, which may be compressed with gzip, or - for standard input
    capture: PathBuf,
    /// Spread packets over this many simulated workers, as an asymmetric NIC would
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=MAX_WORKERS as i64))]
    workers: u8,
    /// Where clusters overlap: the clusters behind a capture interface, given by name or number
    #[arg(long, value_name = "INTERFACE=CLUSTER[,CLUSTER]")]
    interface: Vec<InterfaceMapping>,
    /// Write the dropped packets to a pcapng file, each with its reason
    #[arg(long, value_name = "FILE")]
    dropped: Option<PathBuf>,
    /// Print only the summary
    #[arg(long)]
    summary: bool,
    /// Print JSON: an object a line for each packet, or one for the summary
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let config = arguments.config.as_deref().map(Config::load).transpose()?;
    let configured = config.as_ref().map(|config| &config.policy);
    let path = arguments.policy.as_ref().or(configured);
    let path = path.expect("clap requires --policy or --config");
    let policy = input::load_policy(path, input::Now::default())?;
    let mut settings = config.as_ref().map(Config::settings).unwrap_or_default();
    // Audit mode would hide the drops that a replay is meant to show.
    settings.enforcement.mode = Mode::Enforce;

    let name = arguments.capture.display().to_string();
    let (input, size) = open(&arguments.capture).context(name.clone())?;
    let progress = progress(size, arguments.summary || !io::stdout().is_terminal());
    let mut capture = Capture::open(progress.wrap_read(input)).context(name.clone())?;

    let side_map = SideMap::new(&arguments.interface, &policy);
    let mut replayer = Replayer::new(&policy, side_map, settings, arguments.workers.into())?;
    let mut output = Output::new(&arguments)?;
    let ending = loop {
        match capture
            .next_record()
            .and_then(|record| record.map(|record| replayer.push(record)).transpose())
        {
            Ok(Some(())) => output.write_results(&mut replayer)?,
            ending => break ending,
        }
    };
    replayer.finish();
    output.write_results(&mut replayer)?;
    progress.finish_and_clear();
    output.finish()?;

    match ending {
        // Stopping a capture often leaves half a packet at its end. The packets before it are valid.
        Err(cut @ Error::CutOff(_)) => {
            log::warn!("{name}: {cut}; the last packet is incomplete and has no verdict")
        }
        ending => drop(ending.context(name)?),
    }
    Ok(Exit::Success)
}

/// The input, and its size if that is known.
fn open(path: &Path) -> io::Result<(Box<dyn Read>, Option<u64>)> {
    if path == "-" {
        return Ok((Box::new(io::stdin().lock()), None));
    }
    let file = File::open(path)?;
    let size = Some(file.metadata()?.len()).filter(|size| *size > 0);
    Ok((Box::new(file), size))
}

/// A progress bar. It is drawn only on a terminal, and only if verdicts are not printed there too.
fn progress(size: Option<u64>, is_wanted: bool) -> ProgressBar {
    let target = if is_wanted {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    };
    let template = match size {
        Some(_) => "{wide_bar} {percent}% {bytes}/{total_bytes}, {eta} left",
        None => "{bytes} read",
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::with_draw_target(size, target)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

struct Output<'a> {
    arguments: &'a Arguments,
    out: Box<dyn Write>,
    dropped: Option<DropWriter<BufWriter<File>>>,
    summary: Summary,
}

impl<'a> Output<'a> {
    fn new(arguments: &'a Arguments) -> anyhow::Result<Self> {
        let create = |path: &PathBuf| {
            let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            let is_input =
                identity(path).is_some_and(|file| Some(file) == identity(&arguments.capture));
            ensure!(
                !is_input,
                "--dropped names the input capture, which would be lost: choose another file"
            );
            let file = File::create(path).with_context(|| path.display().to_string())?;
            Ok(DropWriter::new(BufWriter::new(file))?)
        };
        let stdout = io::stdout().lock();
        Ok(Self {
            arguments,
            // Standard input may be a live capture, whose verdicts should not wait in a buffer.
            out: match arguments.capture == Path::new("-") {
                true => Box::new(stdout),
                false => Box::new(BufWriter::new(stdout)),
            },
            dropped: arguments.dropped.as_ref().map(create).transpose()?,
            summary: Summary::default(),
        })
    }

    fn write_results(&mut self, replayer: &mut Replayer) -> anyhow::Result<()> {
        while let Some(result) = replayer.next_result() {
            self.summary.add(&result);
            let report = || Report::new(&result);
            if let Some(file) = self
                .dropped
                .as_mut()
                .filter(|_| !result.frame.verdict.forwards())
            {
                let comment = format!("packet {}: {}", result.record.number, report().why());
                file.write_record(&result.record, &comment)
                    .context("writing the dropped packets")?;
            }
            match (self.arguments.summary, self.arguments.json) {
                (true, _) => {}
                (false, true) => writeln!(self.out, "{}", serde_json::to_string(&report())?)?,
                (false, false) => writeln!(self.out, "{}", report())?,
            }
        }
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.dropped
            .map(DropWriter::finish)
            .transpose()
            .context("writing the dropped packets")?;
        match (self.arguments.summary, self.arguments.json) {
            (true, true) => writeln!(self.out, "{}", serde_json::to_string_pretty(&self.summary)?)?,
            (true, false) => write!(self.out, "{}", self.summary)?,
            (false, false) => write!(self.out, "\n{}", self.summary)?,
            // Standard output has one object for each packet, and nothing else.
            (false, true) => {
                self.out.flush()?;
                write!(io::stderr(), "{}", self.summary)?;
            }
        }
        Ok(self.out.flush()?)
    }
}
