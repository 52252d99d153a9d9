//! The limits and audits of border rules.

use std::sync::atomic::Ordering::Relaxed;

use picket_engine::settings::Mode;

use crate::prelude::*;

const LIMITED: Verdict = Drop(DropReason::RuleLimit);

fn limit(rig: &mut Rig, limit: &str) {
    rig.set_border(&format!(
        "default = 'deny'\n[[rule]]\nname = 'partner'\naction = 'allow'\nlimit = {{ {limit} }}"
    ));
}

fn from_port(rig: &Rig, port: u16) -> Connection {
    Connection::new(rig.at(WEB, port), rig.at(DB, 443))
}

/// Sends a SYN from each port, and returns how many passed.
fn admitted(rig: &mut Rig, ports: std::ops::Range<u16>) -> usize {
    let verdicts = Vec::from_iter(ports.map(|port| rig.send(from_port(rig, port).syn())));
    assert!(verdicts.iter().all(|it| [NEW, LIMITED].contains(it)));
    verdicts.iter().filter(|it| **it == NEW).count()
}

#[test]
fn a_rate_is_shared_by_the_workers_and_a_reload_does_not_refill_it() {
    Plan::plain().run(|rig| {
        limit(rig, "new_per_second = 10");
        assert_eq!(admitted(rig, 1..50), 10);
        limit(rig, "new_per_second = 10, flows = 500");
        assert_eq!(admitted(rig, 50..100), 0);
        rig.wait_millis(300);
        assert_eq!(admitted(rig, 100..150), 3);
        rig.wait(5);
        assert_eq!(admitted(rig, 150..200), 10);
    });
}

#[test]
fn flows_count_until_they_end_however_they_end() {
    Plan::plain().run(|rig| {
        let mut open = [1, 2, 3].map(|port| rig.establish(from_port(rig, port)));
        limit(rig, "flows = 2");
        open.iter_mut().for_each(|it| rig.all_pass(it.exchange()));
        rig.passes(open[0].peek(Client, RST));
        assert_eq!(admitted(rig, 10..20), 0);
        rig.passes(open[1].peek(Client, RST));
        assert_eq!(admitted(rig, 20..30), 1);
        rig.kill_flows();
        assert_eq!(admitted(rig, 30..40), 2);
        rig.wait(HOUR);
        assert_eq!(admitted(rig, 40..50), 2);
    });
}

#[test]
fn audit_mode_reports_a_limit_and_forwards() {
    let plan = Plan::plain().settings(|it| it.enforcement.mode = Mode::Audit);
    plan.run(|rig| {
        limit(rig, "flows = 1");
        let verdicts = [1, 2].map(|port| rig.send(from_port(rig, port).syn()));
        assert_eq!(verdicts, [NEW, Audit(DropReason::RuleLimit)]);
    });
}

#[test]
fn an_audited_rule_counts_each_connection_once() {
    Plan::plain().run(|rig| {
        rig.set_border("default = 'allow'\n[[rule]]\naction = 'deny'\nports = 'tcp'\naudit = true");
        rig.established();
        rig.all_pass(rig.datagrams(10));
        let meters = rig.snapshot().meters();
        let counts = meters
            .rules()
            .map(|it| meters.table[it.meter].audited.load(Relaxed));
        assert_eq!(Vec::from_iter(counts), [1]);
    });
}
