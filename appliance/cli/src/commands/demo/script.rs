//! The connections that the demo tries, the verdicts that it expects, and its output.

use std::fmt::{self, Display, Formatter};
use std::io::Write;
use std::net::{IpAddr, SocketAddrV4};

use anstream::stdout;
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, ensure};
use picket_analysis::explain::{self, Answer, Depth, Explainer, Question};
use picket_engine::DropReason;
use picket_model::{AllowOrDeny, Document, Policy};
use picket_policy::{BlockRequest, Target};

use super::border::{Border, Endpoint};
use super::example::{self, State};
use crate::kubectl;

const HEADING: Style = Style::new().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();

const WEB: &str = "east/shop/web";
const REPORTS: &str = "east/shop/reports";
const DEBUG: &str = "east/shop/debug";
const LEDGER: &str = "west/bank/ledger";
const RATES: &str = "west/market/rates";

/// A client, a server and its TCP port.
#[derive(Clone, Copy)]
struct Path(&'static str, &'static str, u16);

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {} tcp/{}", self.0, self.1, self.2)
    }
}

const FROM_WEB: Path = Path(WEB, LEDGER, 8443);
const FROM_REPORTS: Path = Path(REPORTS, LEDGER, 8443);
const SSH: Path = Path(WEB, LEDGER, 22);
const TO_RATES: Path = Path(WEB, RATES, 80);

pub fn run<B: Border>(start: impl FnOnce(Document) -> Result<B>) -> Result<()> {
    let mut script = Script(start(example::export(State::Initial)?)?);
    let mut out = stdout();
    writeln!(
        out,
        "{HEADING}picket stands between two Kubernetes clusters and enforces their policies.{HEADING:#}\n"
    )?;
    writeln!(
        out,
        "    east: web, reports, debug  ----[ picket ]----  west: ledger, rates\n"
    )?;
    writeln!(out, "{}", script.0.description())?;

    heading("1. West opens the ledger's API to web and reports.")?;
    let mut web = script.allowed(FROM_WEB)?;
    let mut reports = script.allowed(FROM_REPORTS)?;

    heading("2. Another pod, another port and the reverse direction stay closed.")?;
    script.denied(Path(DEBUG, LEDGER, 8443))?;
    script.denied(SSH)?;
    script.denied(Path(LEDGER, WEB, 8080))?;

    heading("3. West's mesh grants web one HTTP route of rates, and nothing else on that port.")?;
    script.requests(TO_RATES, [("GET", "/today"), ("PUT", "/today")])?;

    heading("4. With the ledger's connections still open, east's admin quarantines reports.")?;
    script.0.apply(example::export(State::Quarantined)?)?;
    script.expect_open_connection(FROM_REPORTS, &mut reports, AllowOrDeny::Deny)?;
    script.expect_open_connection(FROM_WEB, &mut web, AllowOrDeny::Allow)?;

    heading("5. West opens SSH to everyone, and the border's owner overrules that.")?;
    script.0.apply(example::export(State::SshOpened)?)?;
    let mut ssh = script.allowed(SSH)?;
    script.0.apply(example::export(State::SshForbidden)?)?;
    script.expect_open_connection(SSH, &mut ssh, AllowOrDeny::Deny)?;

    heading(&format!(
        "6. In an incident, the owner runs `picket block {WEB} --for 1h`."
    ))?;
    script.block(FROM_WEB, &mut web)?;

    let (forwarded, dropped) = script.0.totals()?;
    writeln!(
        out,
        "\npicket forwarded {forwarded} packets and dropped {dropped}."
    )?;
    heading("Now ask about your own clusters, with no traffic and no privileges:")?;
    for command in kubectl::save_commands() {
        writeln!(out, "   {command}")?;
    }
    writeln!(
        out,
        "   picket export east=east.yaml west=west.yaml --out policy"
    )?;
    writeln!(
        out,
        "   picket explain --policy policy {WEB} {LEDGER} tcp/8443"
    )?;
    heading("Then put a box into a live link, learn what crosses, and close the rest:")?;
    Ok(writeln!(out, "   docs/least-privilege.md")?)
}

fn heading(text: &str) -> Result<()> {
    Ok(writeln!(stdout(), "\n{HEADING}{text}{HEADING:#}")?)
}

struct Script<B>(B);

impl<B: Border> Script<B> {
    fn allowed(&mut self, path: Path) -> Result<B::Connection> {
        self.connect(path)?
            .context("that connection should have been allowed")
    }

    fn denied(&mut self, path: Path) -> Result<()> {
        ensure!(
            self.connect(path)?.is_none(),
            "that connection should have been denied"
        );
        Ok(())
    }

    fn connect(&mut self, path: Path) -> Result<Option<B::Connection>> {
        let answer = ask(self.0.policy(), path, &[])?;
        let connection = self.open(path, &answer)?;
        show(path, connection.is_some(), ["allowed", "denied"], &answer)?;
        Ok(connection)
    }

    fn open(&mut self, path: Path, answer: &Answer) -> Result<Option<B::Connection>> {
        let client = endpoint(&answer.source, 0)?;
        (self.0).connect(client, endpoint(&answer.destination, path.2)?)
    }

    /// Sends two requests on one connection, of which only the first should pass.
    fn requests(&mut self, path: Path, requests: [(&str, &str); 2]) -> Result<()> {
        let answer = ask(self.0.policy(), path, &[])?;
        let mut connection = self
            .open(path, &answer)?
            .context("that connection should have opened")?;
        for ((method, target), should_pass) in requests.into_iter().zip([true, false]) {
            let head = format!("{method} {target} HTTP/1.1\r\nHost: rates\r\n\r\n");
            let passed =
                self.0
                    .exchange(&mut connection, head.as_bytes(), DropReason::RequestDenied)?;
            let answer = ask(
                self.0.policy(),
                path,
                &["--method", method, "--path", target],
            )?;
            show(
                format_args!("{path} {method} {target}"),
                passed,
                ["allowed", "denied"],
                &answer,
            )?;
            ensure!(passed == should_pass, "that request got the wrong verdict");
        }
        Ok(())
    }

    /// Blocks the client of an open connection.
    fn block(&mut self, path: Path, connection: &mut B::Connection) -> Result<()> {
        let request = BlockRequest {
            ends: [Target::Path(path.0.into())].into(),
            seconds: Some(3600),
            ..BlockRequest::default()
        };
        let blocks = self.0.block(&request)?;
        let passed = self.0.exchange(connection, b"?", DropReason::Blocked)?;
        ensure!(!passed, "that connection should have been cut");
        show_path(path, BAD, "cut")?;
        (blocks.iter())
            .try_for_each(|block| Ok(writeln!(stdout(), "            by block {block}")?))
    }

    fn expect_open_connection(
        &mut self,
        path: Path,
        connection: &mut B::Connection,
        expected: AllowOrDeny,
    ) -> Result<()> {
        let answer = ask(self.0.policy(), path, &[])?;
        let passed = self.0.exchange(connection, b"?", DropReason::Revoked)?;
        show(path, passed, ["goes on", "cut"], &answer)?;
        ensure!(
            answer.verdict == expected,
            "that connection's verdict should have been {expected}"
        );
        Ok(())
    }
}

fn ask(policy: &Policy, Path(client, server, port): Path, options: &[&str]) -> Result<Answer> {
    let port = format!("tcp/{port}");
    let question = Question::from_words(&[&[client, server, &port], options].concat())?;
    Ok(Explainer::new(&explain::compile(policy)).answer(&question, Depth::Stages)?)
}

fn endpoint(pod: &explain::Party, port: u16) -> Result<Endpoint<'_>> {
    let (IpAddr::V4(address), Some(cluster)) = (pod.address, &pod.cluster) else {
        anyhow::bail!("{} is not one of the example's pods", pod.address);
    };
    Ok(Endpoint {
        cluster,
        address: SocketAddrV4::new(address, port),
    })
}

fn show_path(path: impl Display, style: Style, word: &str) -> Result<()> {
    Ok(writeln!(stdout(), "   {style}{word:7}{style:#}  {path}")?)
}

/// Prints what happened to the packets and the deciding rule. Fails if `explain` disagrees.
fn show(path: impl Display, passed: bool, [yes, no]: [&str; 2], answer: &Answer) -> Result<()> {
    let (style, word) = if passed { (GOOD, yes) } else { (BAD, no) };
    show_path(path, style, word)?;
    ensure!(
        passed == (answer.verdict == AllowOrDeny::Allow),
        "the packets and the policy disagree: `explain` says {}",
        answer.summary()
    );
    let rule = answer.rule.as_ref().context("no rule decided")?;
    Ok(writeln!(stdout(), "            by {rule}")?)
}
