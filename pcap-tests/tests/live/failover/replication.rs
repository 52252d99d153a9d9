//! Which flows the standby has, and when it reports that it is ready.

use anyhow::Result;
use nix::sys::signal::Signal;
use pcap_tests::live::pair::{Member, Mode, Pair};
use pcap_tests::live::{EAST, WEST, allowing, at};

use super::connections::{Connections, none_misjudged};
use super::intruder::Intruder;
use super::{await_status, pair};

/// So that a closed connection soon leaves the table.
const QUICK_CLOSE: &str = "[timeouts]\ntcp_time_wait = 1\ntcp_closing = 1\n";

fn await_problem(member: &Member, problem: &str) -> Result<()> {
    await_status(member, problem)?;
    assert!(!member.is_ready());
    Ok(())
}

fn fail_over(pair: &mut Pair) -> Result<()> {
    pair.a.power_off()?;
    pair.b.await_active()
}

fn await_ended(member: &Member, count: usize) -> Result<()> {
    let ended = |flows: String| flows.matches(r#""ended":""#).count();
    member.wait_for("ended flows", || {
        member
            .ask("flows --json")
            .is_ok_and(|it| ended(it) == count)
    })
}

#[test]
fn standby_that_joins_late_has_every_flow_the_moment_it_is_ready() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Wire)?;
    pair.a.start()?;
    pair.a.await_active()?;
    // More than one batch holds.
    let connections = Connections::open(&pair, 1000, 5000)?;
    pair.b.start()?;
    pair.b.wait_for("it to be ready", || pair.b.is_ready())?;
    fail_over(&mut pair)?;
    assert_eq!(pair.b.count("picket_flows", &[])?, 5000);
    connections.all_work()?;
    none_misjudged(&pair.b)
}

#[test]
fn standby_that_restarts_is_not_ready_until_it_has_an_idle_flow_again() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?.start()?;
    let idle = Connections::open(&pair, 1000, 2)?;
    pair.b.await_flows(2)?;
    pair.b.power_off()?;
    pair.nats.stop();
    pair.b.plug_in()?;
    pair.b.start()?;
    await_problem(&pair.b, "no current copy")?;
    assert_eq!(pair.b.count("picket_flows", &[])?, 0);

    pair.nats.resume()?;
    pair.b.wait_for("it to be ready", || pair.b.is_ready())?;
    fail_over(&mut pair)?;
    idle.all_work()
}

#[test]
fn after_a_nats_outage_the_standby_gains_what_opened_and_loses_what_closed() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    pair.a.edit("picket.toml", |text| text + QUICK_CLOSE)?;
    let mut pair = pair.start()?;
    let (lasting, closing) = (
        Connections::open(&pair, 1000, 4)?,
        Connections::open(&pair, 1001, 7)?,
    );
    pair.b.await_flows(11)?;

    pair.nats.stop();
    await_problem(&pair.b, "no current copy")?;
    drop(closing);
    let new = Connections::open(&pair, 1002, 2)?;
    pair.a.await_flows(6)?;
    lasting.all_work()?;
    assert!(pair.a.is_active());

    pair.nats.resume()?;
    pair.await_standby(&pair.b)?;
    pair.b.await_flows(6)?;
    fail_over(&mut pair)?;
    lasting.all_work().and(new.all_work())
}

#[test]
fn standby_that_falls_behind_is_counted_and_copies_again() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    let open = allowing(&["tcp/1000", "udp/1-65535"]);
    pair.a.write_policy(&open).and(pair.b.write_policy(&open))?;
    let mut pair = pair.start()?;
    let signal =
        |pair: &mut Pair, signal| pair.b.sync.iter_mut().try_for_each(|it| it.signal(signal));
    signal(&mut pair, Signal::SIGSTOP)?;

    let (socket, mut port) = (
        pair.east
            .netns()
            .run(|| picket_lab::bind_udp(at(EAST, 0)))?,
        0,
    );
    pair.a.wait_for("an overflow", || {
        for _ in 0..8 {
            port += 1;
            let _ = socket.send_to(b"new", at(WEST, port));
        }
        pair.a
            .count("picket_pair_overflows_total", &[])
            .is_ok_and(|count| count == 1)
    })?;
    let connections = Connections::open(&pair, 1000, 10)?;
    connections.all_work()?;

    signal(&mut pair, Signal::SIGCONT)?;
    let copies = || pair.b.sync_count("copies_total", &[]);
    pair.b
        .wait_for("a second copy", || copies().is_ok_and(|count| count >= 2))?;
    fail_over(&mut pair)?;
    connections.all_work()
}

#[test]
fn standby_with_too_small_a_table_is_not_ready() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    pair.b
        .edit("picket.toml", |text| text + "[flows]\nmax = 30\n")?;
    let pair = pair.start()?;
    let _connections = Connections::open(&pair, 1000, 100)?;
    await_problem(&pair.b, "raise `max` under [flows]")?;
    assert!(pair.b.count("picket_pair_unplaced_total", &[])? > 0);
    Ok(())
}

#[test]
fn copies_are_judged_by_the_standbys_policy_and_again_when_that_catches_up() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    pair.b.write_policy(&allowing(&["tcp/1000"]))?;
    let mut pair = pair.start()?;
    let [allowed, late, denied] = [1000, 1001, 1002].map(|port| Connections::open(&pair, port, 1));
    let (allowed, late, denied) = (allowed?, late?, denied?);
    await_ended(&pair.b, 2)?;
    pair.b.write_policy(&allowing(&["tcp/1000-1001"]))?;
    await_ended(&pair.b, 1)?;

    fail_over(&mut pair)?;
    allowed.all_work().and(late.all_work())?;
    denied.first_is_dropped(&pair.b, "revoked")
}

#[test]
fn idle_copies_outlive_a_policy_that_only_the_standby_has_for_a_while() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?.start()?;
    let [kept, denied] = [1000, 1001].map(|port| Connections::open(&pair, port, 1));
    pair.b.await_flows(2)?;
    pair.b.write_policy(&allowing(&["tcp/9"]))?;
    // Longer than a pass of the sweep.
    std::thread::sleep(std::time::Duration::from_secs(7));
    pair.b.write_policy(&allowing(&["tcp/1000"]))?;
    let reloads = || {
        pair.b
            .count("picket_policy_reloads_total", &[("result", "success")])
    };
    (pair.b).wait_for("both reloads", || reloads().is_ok_and(|it| it >= 2))?;

    fail_over(&mut pair)?;
    kept?.all_work()?;
    denied?.first_is_dropped(&pair.b, "revoked")
}

#[test]
fn updates_that_are_replayed_out_of_order_or_forged_move_no_flow_back() -> Result<()> {
    needs_a_pair!();
    const ANSWERS: &str = "picket.pair.prod.border-b.answer";
    const QUESTIONS: &str = "picket.pair.prod.border-a.question";
    let pair = pair(Mode::Routed)?;
    let intruder = Intruder::join(&pair)?;
    let (answers, questions) = (intruder.listen(ANSWERS)?, intruder.listen(QUESTIONS)?);
    let mut pair = pair.start()?;
    let (killed, kept) = (
        Connections::open(&pair, 1000, 1)?,
        Connections::open(&pair, 1001, 1)?,
    );
    pair.b.await_flows(2)?;
    pair.a.ask("flows --kill --port tcp/1000")?;
    await_ended(&pair.b, 1)?;

    // Among them are the flow as it was while it lived, and the request that began the copy.
    let (answers, questions) = (intruder.heard(answers), intruder.heard(questions));
    let has_the_server =
        |message: &&bytes::Bytes| message.windows(4).any(|it| it == [10, 2, 0, 20]);
    assert!(answers.iter().filter(has_the_server).count() >= 2);
    let refused = |member: &Member, reason| {
        member.sync_count("messages_refused_total", &[("reason", reason)])
    };
    let (copies, replays) = (
        pair.b.sync_count("copies_total", &[])?,
        refused(&pair.b, "replayed")?,
    );
    for answer in answers.iter().rev() {
        let mut altered = answer.to_vec();
        altered.push(0);
        intruder.publish(ANSWERS, answer.clone())?;
        intruder.publish(ANSWERS, altered.into())?;
    }
    let count = answers.len() as u64;
    pair.b.wait_for("every one to be refused", || {
        refused(&pair.b, "forged").is_ok_and(|it| it == count)
            && refused(&pair.b, "replayed").is_ok_and(|it| it >= replays + count)
    })?;
    (questions.into_iter()).try_for_each(|question| intruder.publish(QUESTIONS, question))?;
    pair.a.wait_for("refusals", || {
        refused(&pair.a, "replayed").is_ok_and(|it| it > 0)
    })?;
    let _later = Connections::open(&pair, 1002, 1)?;
    pair.b.await_flows(3)?;
    assert_eq!(pair.b.sync_count("copies_total", &[])?, copies);

    fail_over(&mut pair)?;
    kept.all_work()?;
    killed.first_is_dropped(&pair.b, "killed")
}

#[test]
fn box_with_another_key_gets_no_flows() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?;
    std::fs::write(pair.b.path("other.key"), "f".repeat(64))?;
    pair.b.edit("fleet.toml", |text| {
        text.replace("../pair.key", "other.key")
    })?;
    pair.a.start()?;
    pair.a.await_active()?;
    let _connections = Connections::open(&pair, 1000, 1)?;
    pair.b.start()?;
    pair.b
        .wait_for("a hint", || pair.b.logs().contains("with the same key?"))?;
    assert!(
        pair.a
            .sync_count("messages_refused_total", &[("reason", "forged")])?
            > 0
    );
    assert_eq!(pair.b.count("picket_flows", &[])?, 0);
    await_problem(&pair.b, "no current copy")
}

#[test]
fn daemon_that_comes_back_with_saved_flows_revives_none_that_have_closed() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    pair.b.edit("picket.toml", |text| text + QUICK_CLOSE)?;
    let mut pair = pair.start()?;
    let (lasting, closing) = (
        Connections::open(&pair, 1000, 2)?,
        Connections::open(&pair, 1001, 5)?,
    );
    // Younger flows might not have been copied, so they would be handed over.
    let is_old =
        |flows: String| (0..9).all(|age| !flows.contains(&format!("\"age_seconds\":{age},")));
    pair.a.wait_for("them to age", || {
        pair.a.ask("flows --json").is_ok_and(is_old)
    })?;
    pair.a.kill_daemon()?;
    pair.b.await_active()?;
    closing.all_work()?;
    drop(closing);
    pair.b.await_flows(2)?;

    pair.a.start_daemon()?;
    pair.await_standby(&pair.a)?;
    assert!(
        pair.b.sync_count("copies_total", &[])? >= 2,
        "they were offered"
    );
    assert_eq!(pair.b.count("picket_flows", &[])?, 2);
    pair.a.await_flows(2)?;
    lasting.all_work()
}
