use picket_engine::settings::{DenyAction, Mode};

use crate::prelude::*;

fn auditing() -> Plan {
    Plan::default().settings(|settings| {
        (settings.enforcement.mode, settings.enforcement.deny) = (Mode::Audit, DenyAction::Reject);
    })
}

#[test]
fn denied_connection_is_reported_once_and_works() {
    auditing().run(|rig| {
        let mut c = Connection::new(rig.at(BATCH, 1), rig.at(DB, 443));
        let id = rig.inject(c.syn());
        let result = rig.emitted(id).result;
        assert_eq!(result.verdict, Audit(DropReason::Policy));
        assert!(result.rule.is_some() && !result.reject);
        rig.all_pass([c.syn_ack(), c.ack(Client)]);
        rig.all_pass(c.exchange());
    });
}

#[test]
fn revocation_is_reported_once_and_cuts_nothing() {
    auditing().run(|rig| {
        let mut c = rig.established();
        rig.edit("tcp/443", "tcp/444");
        rig.wait(MINUTE);
        let verdicts = rig.verdicts(c.exchange());
        assert_eq!(
            verdicts,
            [Audit(DropReason::Revoked), TRACKED, TRACKED].map(Some)
        );
    });
}

#[test]
fn faulty_packets_are_reported_and_forwarded() {
    auditing().run(|rig| {
        let c = rig.established();
        assert_eq!(
            rig.send(c.ack(Server).seq_moved(FAR)),
            Audit(DropReason::TcpWindow)
        );
        assert_eq!(
            rig.send_frame(EAST, vec![0; 5]),
            Audit(DropReason::Malformed)
        );
        let orphan = rig.inject(rig.datagrams(100)[0].fragment(1, 8..16));
        rig.wait(10);
        assert_eq!(
            rig.verdict(orphan),
            Some(Audit(DropReason::FragmentTimeout))
        );
    });
}

#[test]
fn allowed_connection_whose_server_speaks_first_is_not_kept_as_a_denied_one() {
    auditing().run(|rig| {
        let mut c = rig.connection();
        let _unseen = [c.syn(), c.syn_ack()];
        assert_eq!(rig.send(c.data(Server, 10)), Audit(DropReason::Policy));
        rig.passes(c.ack(Client));
        // Every flow is judged again, in the direction in which it counts as opened.
        rig.edit("tcp/443", "tcp/443-444");
        assert_eq!(rig.verdicts(c.exchange()), [Some(TRACKED); 3]);
    });
}

#[test]
fn denied_opening_is_not_reversed_by_its_answer() {
    auditing().run(|rig| {
        let mut c = Connection::new(rig.at(DB, 443), rig.at(WEB, 40_000));
        let [answer, question] = rig.datagrams(10);
        assert_eq!(rig.send(c.syn()), Audit(DropReason::Policy));
        assert_eq!(rig.send(&question), Audit(DropReason::Policy));
        rig.all_pass([c.syn_ack(), c.ack(Client)]);
        rig.passes(&answer);
        rig.edit("tcp/443", "tcp/443-444");
        assert_eq!(rig.send(c.ack(Server)), Audit(DropReason::Revoked));
        assert_eq!(rig.send(&answer), Audit(DropReason::Revoked));
    });
}

#[test]
fn enforcing_cuts_the_denied_flows_busy_or_idle_and_keeps_the_others() {
    auditing().run(|rig| {
        let mut allowed = rig.established();
        let [mut busy, _idle] = [1, 2].map(|port| {
            let mut c = Connection::new(rig.at(BATCH, port), rig.at(DB, 443));
            assert_eq!(rig.send(c.syn()), Audit(DropReason::Policy));
            rig.all_pass([c.syn_ack(), c.ack(Client)]);
            c
        });
        rig.set_mode(Mode::Enforce);
        assert_eq!(rig.send(busy.data(Server, 10)), Drop(DropReason::Revoked));
        rig.wait(10);
        assert_eq!(rig.count(|counters| &counters.flows_revoked), 2);
        rig.all_pass(allowed.exchange());

        rig.set_mode(Mode::Audit);
        assert_eq!(rig.send(busy.ack(Client)), Audit(DropReason::Revoked));
        rig.all_pass(allowed.exchange());
    });
}
