//! `picket explain`

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::ensure;
use encoding_rs_io::DecodeReaderBytes;
use picket_analysis::explain::{self, Answer, Depth, Explainer, Question};
use picket_control::reports::Status;
use picket_control::{Client, Command};
use picket_model::Name;
use serde_json::json;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::{input, output};

/// Far more than a line with two of the longest names that Kubernetes allows.
const MAX_LINE_BYTES: u64 = 4096;

/// Say whether a connection is allowed, which rule decides, and what comes nearest to allowing it
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long, required_unless_present = "live", conflicts_with_all = ["live", "config", "socket"])]
    policy: Option<PathBuf>,
    /// Answer by the policy and the blocks that a running daemon has in force
    #[arg(long)]
    live: bool,
    /// An address, cluster/node, or cluster/namespace/NAME for a pod or a workload
    #[arg(required_unless_present = "batch")]
    source: Option<String>,
    /// The same, or cluster/namespace/NAME for a Service
    #[arg(required_unless_present = "batch")]
    destination: Option<String>,
    /// Such as tcp/443, udp/53 or icmp
    #[arg(required_unless_present = "batch")]
    port: Option<String>,
    /// Read lines of SOURCE DESTINATION PORT from standard input, and answer each on one line
    #[arg(long, conflicts_with = "source")]
    batch: bool,
    #[command(flatten)]
    request: RequestOptions,
    /// Also show every backend, and each stage with its tiers
    #[arg(long, short, conflicts_with = "batch")]
    verbose: bool,
    #[command(flatten)]
    now: input::Now,
    #[command(flatten)]
    daemon: DaemonOptions,
}

#[derive(clap::Args)]
#[group(conflicts_with = "batch")]
struct RequestOptions {
    /// Ask about one HTTP request, with this method [default: GET]
    #[arg(long)]
    method: Option<String>,
    /// The request's path [default: /]
    #[arg(long)]
    path: Option<String>,
    /// The request's Host header
    #[arg(long)]
    host: Option<String>,
    /// Another of its headers. May be repeated
    #[arg(long, value_name = "NAME:VALUE")]
    header: Vec<String>,
    /// Ask about a TLS connection with this server name, or with none if it is empty
    #[arg(long, value_name = "NAME")]
    sni: Option<String>,
}

impl RequestOptions {
    /// The options as they are written in a line of questions.
    fn words(&self) -> impl Iterator<Item = &str> {
        let lists = [
            ("--method", self.method.as_slice()),
            ("--path", self.path.as_slice()),
            ("--host", self.host.as_slice()),
            ("--header", &self.header),
            ("--sni", self.sni.as_slice()),
        ];
        let pairs = lists.map(|(option, values)| values.iter().map(move |it| [option, it]));
        pairs.into_iter().flatten().flatten()
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let words = [&arguments.source, &arguments.destination, &arguments.port];
    let words = words.into_iter().flatten().map(String::as_str);
    let words: Vec<&str> = words.chain(arguments.request.words()).collect();
    let question = (!arguments.batch).then(|| Question::from_words(&words));
    let question = question.transpose()?;
    let (snapshot, stale) = match &arguments.policy {
        Some(path) => (input::load_snapshot(path, arguments.now)?, Vec::new()),
        None => {
            let daemon = arguments.daemon.client()?;
            let snapshot = input::load_live(&daemon, arguments.now)?;
            (snapshot, stale_clusters(&daemon)?)
        }
    };
    let explainer = Explainer::new(&snapshot).with_stale_clusters(&stale);
    match question {
        Some(question) => {
            let mut answer = explainer.answer(&question, Depth::Tiers)?;
            answer.is_verbose = arguments.verbose;
            output::print(&answer, arguments.daemon.json)?;
        }
        None => batch(&explainer, arguments.daemon.json)?,
    }
    Ok(Exit::Success)
}

fn stale_clusters(daemon: &Client) -> anyhow::Result<Vec<Name>> {
    let clusters = daemon.get::<Status>(Command::Status)?.policy.live_clusters;
    let stale = clusters.into_iter().filter(|cluster| cluster.stale);
    Ok(stale.map(|cluster| cluster.name).collect())
}

/// Prints one line for each question, even an invalid one, so that output lines match input lines.
fn batch(explainer: &Explainer, json: bool) -> anyhow::Result<()> {
    let mut input = BufReader::new(DecodeReaderBytes::new(io::stdin().lock()));
    let mut out = BufWriter::new(io::stdout().lock());
    let mut unanswered = 0;
    for number in 1u64.. {
        // The caller may wait for the answers so far before it sends another line.
        if !input.buffer().contains(&b'\n') {
            out.flush()?;
        }
        let mut line = Vec::new();
        let length = (&mut input)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        ensure!(
            line.ends_with(b"\n") || (length as u64) < MAX_LINE_BYTES,
            "line {number} is longer than {MAX_LINE_BYTES} bytes, the limit"
        );
        match answer(explainer, &String::from_utf8_lossy(&line)) {
            None => {}
            Some(Ok(answer)) if json => output::write_json(&mut out, &answer)?,
            Some(Ok(answer)) => writeln!(out, "{:5} {}", answer.verdict, answer.summary())?,
            Some(Err(error)) => {
                unanswered += 1;
                log::error!("line {number}: {error}");
                match json {
                    true => writeln!(
                        out,
                        "{}",
                        json!({"error": error.to_string(), "line": number})
                    ),
                    false => writeln!(out, "error {error}"),
                }?;
            }
        }
    }
    ensure!(
        unanswered == 0,
        "{unanswered} of the questions had no answer"
    );
    Ok(())
}

fn answer(explainer: &Explainer, line: &str) -> Option<Result<Answer, explain::Error>> {
    let words = explain::words(line);
    let question = (!words.is_empty()).then(|| Question::from_words(&words))?;
    Some(question.and_then(|question| explainer.answer(&question, Depth::Stages)))
}
