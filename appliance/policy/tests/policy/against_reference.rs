//! The compiled lookup must give the reference evaluator's verdict and deciding rules.

use std::collections::BTreeSet;

use picket_model::store::Writer;
use picket_policy::testing::Generator;
use picket_policy::{Cause, Compiler, Decider, Decision, Side, Sides, Snapshot};

use crate::support::{assert_batch_agrees, judge_both_ways, locate};

fn sides(seed: u64) -> (Sides, Side) {
    match seed % 3 {
        0 => (Sides::single(), Side(0)),
        1 => (Sides::new([vec!["east"], vec!["west", "north"]]), Side(1)),
        _ => (Sides::new([["west"], ["east"]]), Side(1)),
    }
}

fn outcome(snapshot: &Snapshot, decision: Decision) -> String {
    let cause = match decision.cause {
        Cause::Rule(id) => match snapshot.decider(id).unwrap() {
            Decider::Rule(_) => "rule".into(),
            Decider::Isolation(_) => "isolation".into(),
            Decider::Default(_) => "default".into(),
        },
        other => format!("{other:?}"),
    };
    format!("{:?} by {cause}", decision.action)
}

#[test]
fn generated_policies() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..120 {
        let mut generator = Generator::new(seed);
        generator.rules = if seed % 10 == 0 { 400 } else { 40 };
        let policy = generator.policy();
        let (sides, to) = sides(seed);
        let snapshot = Compiler::new(sides).compile(&policy).unwrap();
        let questions: Vec<_> = (0..300).map(|_| generator.question(&policy)).collect();
        assert_batch_agrees(&snapshot, &questions, to);
        for question in questions {
            let decision = judge_both_ways(&snapshot, question, to, seed);
            outcomes.insert(outcome(&snapshot, decision));
        }
    }
    assert_eq!(
        outcomes.len(),
        9,
        "the generator misses an outcome: {outcomes:?}"
    );
}

/// Each incremental compile must match a fresh one, and `unchanged_since` must never be wrong.
#[test]
fn sequences_of_changes() {
    let (mut unchanged, mut altered) = (0, 0);
    for seed in 0..9 {
        let mut generator = Generator::new(seed);
        let mut document = generator.document();
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(folder.path());
        let (sides, to) = sides(seed);
        let mut compiler = Compiler::new(sides.clone());
        let mut earlier = compiler
            .compile(&writer.write(document.clone()).unwrap())
            .unwrap();
        for _ in 0..25 {
            generator.change(&mut document);
            let policy = writer.write(document.clone()).unwrap();
            let snapshot = compiler.compile(&policy).unwrap();
            let fresh = Compiler::new(sides.clone()).compile(&policy).unwrap();
            assert_eq!(snapshot.generation(), earlier.generation() + 1);
            for asked in 0..150 {
                let known = if asked % 2 == 0 {
                    &policy
                } else {
                    earlier.policy()
                };
                let question @ (source, destination, _) = generator.question(known);
                let [now, before, afresh] = [&snapshot, &earlier, &fresh].map(|snapshot| {
                    let ends = [
                        snapshot.locate(source, Side(0)),
                        snapshot.locate(destination, to),
                    ];
                    let ends = ends.map(|end| (end.kind(), end.is_elsewhere(), end.token()));
                    (ends, judge_both_ways(snapshot, question, to, seed))
                });
                assert_eq!(
                    (now.0, now.1.action),
                    (afresh.0, afresh.1.action),
                    "seed {seed}"
                );
                assert_eq!(
                    now.1.rule().map(|id| snapshot.decider(id)),
                    afresh.1.rule().map(|id| fresh.decider(id)),
                );
                if snapshot.unchanged_since(earlier.generation(), source, destination) {
                    assert_eq!(now, before, "seed {seed}: {question:?}");
                    unchanged += 1;
                }
                altered += usize::from(now.0 != before.0);
            }
            earlier = snapshot;
        }
    }
    assert!(
        unchanged > 8_000 && altered > 50,
        "{unchanged} unchanged, {altered} altered"
    );
}

#[test]
fn locating_and_judging_allocate_nothing() {
    for seed in 0..6 {
        let mut generator = Generator::new(seed);
        let policy = generator.policy();
        let (sides, to) = sides(seed);
        let snapshot = Compiler::new(sides).compile(&policy).unwrap();
        let questions: Vec<_> = (0..500).map(|_| generator.question(&policy)).collect();
        let allocations = allocation_counter::measure(|| {
            for &question in &questions {
                let c = locate(&snapshot, question, to);
                snapshot.judge(&c.source, &c.destination, c.port, |_| ());
                snapshot.judge_all(&[c], |_, _| (), |_, _| ());
            }
        });
        assert_eq!(allocations.count_total, 0);
    }
}
