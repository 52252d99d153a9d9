use picket_engine::settings::{Denial, Mode};

use crate::prelude::*;

fn auditing() -> Plan {
    Plan::default().settings(|settings| {
        (settings.enforcement.mode, settings.enforcement.deny) = (Mode::Audit, Denial::Reject);
    })
}

#[test]
fn denied_connection_is_reported_once_and_works() {
    auditing().run(|rig| {
        let mut c = Connection::new(rig.at(BATCH, 1), rig.at(DB, 443));
        let ticket = rig.offer(c.syn());
        let outcome = rig.settled(ticket).outcome;
        assert_eq!(outcome.verdict, Audit(Reason::Policy));
        assert!(outcome.rule.is_some() && !outcome.answer);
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
            [Audit(Reason::Revoked), TRACKED, TRACKED].map(Some)
        );
    });
}

#[test]
fn faulty_packets_are_reported_and_forwarded() {
    auditing().run(|rig| {
        let c = rig.established();
        assert_eq!(
            rig.send(c.ack(Server).seq_moved(FAR)),
            Audit(Reason::TcpWindow)
        );
        assert_eq!(rig.send_frame(EAST, vec![0; 5]), Audit(Reason::Malformed));
        let orphan = rig.offer(rig.datagrams(100)[0].fragment(1, 8..16));
        rig.wait(10);
        assert_eq!(rig.verdict(orphan), Some(Audit(Reason::FragmentTimeout)));
    });
}
