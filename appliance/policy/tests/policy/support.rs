//! Helpers that judge a connection with both evaluators and compare the results.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use picket_model::{Policy, Port};
use picket_policy::{
    Cause, Compiler, Connection, Decider, Decision, DecisionCache, RuleId, Side, Sides, Snapshot,
    reference,
};

pub fn parse(text: &str) -> Policy {
    Policy::parse(Path::new("test.toml"), &format!("version = 1\n{text}")).unwrap()
}

pub fn compile(text: &str) -> Arc<Snapshot> {
    Compiler::new(Sides::single())
        .compile(&parse(text))
        .unwrap()
}

/// Answers `SOURCE DESTINATION PORT` with the action and its cause, such as `Allow: NAME`.
pub fn ask(snapshot: &Snapshot, question: &str) -> String {
    let words: Vec<_> = question.split(' ').collect();
    let question = (
        words[0].parse().unwrap(),
        words[1].parse().unwrap(),
        words[2].parse().unwrap(),
    );
    let decision = judge_both_ways(snapshot, question, Side(0), 0);
    let cause = match decision.cause {
        Cause::Rule(id) => match snapshot.decider(id).unwrap() {
            Decider::Rule(rule) => rule.name.to_string(),
            Decider::Isolation(_) => "isolation".into(),
            Decider::Default(stage) => format!("{} default", stage.name),
        },
        other => format!("{other:?}"),
    };
    format!("{:?}: {cause}", decision.action)
}

pub fn locate(snapshot: &Snapshot, (source, destination, port): Question, to: Side) -> Connection {
    Connection {
        source: snapshot.locate(source, Side(0)),
        destination: snapshot.locate(destination, to),
        port,
    }
}

pub type Question = (IpAddr, IpAddr, Port);

/// Judges a connection from side 0 to side `to`, and asserts that both evaluators agree.
pub fn judge_both_ways(snapshot: &Snapshot, question: Question, to: Side, seed: u64) -> Decision {
    let Connection {
        source,
        destination,
        port,
    } = locate(snapshot, question, to);
    let mut reported = Vec::new();
    let decision = snapshot.judge(&source, &destination, port, |id| reported.push(id));
    let trace = reference::trace(snapshot, &source, &destination, port);
    let expected = (trace.decision, trace.deciders().collect());
    assert_eq!((decision, reported), expected, "seed {seed}: {question:?}");
    decision
}

/// Asks a cache twice, so that the second answers come from its entries where they can. The small
/// cache replaces entries all the time.
fn assert_cache_agrees(
    snapshot: &Snapshot,
    connections: &[Connection],
    reported: &[(usize, RuleId)],
    decisions: &[(usize, Decision)],
) {
    let mut reported = reported.to_vec();
    reported.sort();
    for mut cache in [8, 4096].map(DecisionCache::new) {
        for _ in 0..2 {
            let (mut rules, mut answers) = (Vec::new(), Vec::new());
            cache.judge_all(
                snapshot,
                connections,
                |at, id| rules.push((at, id)),
                |at, decision| answers.push((at, decision)),
            );
            rules.sort();
            answers.sort_by_key(|(at, _)| *at);
            assert_eq!((&rules[..], &answers[..]), (&reported[..], decisions));
        }
    }
}

/// Asserts that judging in a batch gives the same results as judging singly.
pub fn assert_batch_agrees(snapshot: &Snapshot, questions: &[Question], to: Side) {
    let connections: Vec<_> = questions.iter().map(|q| locate(snapshot, *q, to)).collect();
    let mut reported = Vec::new();
    let singly = connections.iter().enumerate().map(|(at, c)| {
        (
            at,
            snapshot.judge(&c.source, &c.destination, c.port, |id| {
                reported.push((at, id))
            }),
        )
    });
    let singly: Vec<_> = singly.collect();
    assert_cache_agrees(snapshot, &connections, &reported, &singly);
    // A batch whose connections all have the same classes takes a path of its own, and small
    // batches often do.
    for size in [connections.len().max(1), 3] {
        let (mut expected, mut decisions) = (reported.iter(), Vec::new());
        for (first, batch) in (0..).step_by(size).zip(connections.chunks(size)) {
            snapshot.judge_all(
                batch,
                |at, id| assert_eq!(Some(&(first + at, id)), expected.next()),
                |at, decision| decisions.push((first + at, decision)),
            );
        }
        assert_eq!((&decisions, expected.next()), (&singly, None));
    }
}
