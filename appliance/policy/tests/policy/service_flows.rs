//! An open flow to a Service is judged by the backends that it may have.

use std::sync::Arc;

use picket_model::store::Writer;
use picket_policy::{Compiler, FlowHistory, OpenDecision, Side, Sides, Snapshot};

use crate::support::{locate, parse};

/// Follows one flow through the revisions of a Service. Pod `n` has the address `10.2.0.n`.
struct Flow {
    compiler: Compiler,
    protocol: &'static str,
    history: FlowHistory,
    /// Keeps the files that do not change, as an export does.
    writer: Writer,
    _folder: tempfile::TempDir,
}

#[derive(Clone, Copy)]
struct State<'a> {
    pods: &'a [u8],
    backends: &'a [u8],
    denied: &'a [u8],
}

const START: State = State {
    pods: &[1, 2, 3],
    backends: &[1, 2],
    denied: &[3],
};

impl Flow {
    fn open(protocol: &'static str, state: State) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut flow = Self {
            compiler: Compiler::new(Sides::single()),
            protocol,
            history: FlowHistory {
                opened: 1,
                last_judged: 1,
            },
            writer: Writer::new(folder.path()),
            _folder: folder,
        };
        assert_eq!(flow.after(state), [true, true]);
        flow
    }

    fn compile(&mut self, state: State) -> Arc<Snapshot> {
        let mut text = String::from(
            "cluster = [{ name = 'west', pod_cidrs = '10.2.0.0/16' }]
            stage = [{ name = 'filter', default = 'allow' }]\n",
        );
        for n in state.pods {
            text += &format!("[[endpoint]]\ncluster='west'\nname='{n}'\naddresses='10.2.0.{n}'\n");
        }
        for n in state.denied {
            text += &format!("[[rule]]\norigin='r'\nname='r'\naction='deny'\nto={{name='{n}'}}\n");
        }
        let backends = state.backends.iter().map(|n| format!("10.2.0.{n}:8080"));
        text += &format!(
            "[[service]]\ncluster='west'\nname='db'\naddresses='10.97.0.1'
            ports={{ port='{}/80', backends={:?} }}",
            self.protocol,
            backends.collect::<Vec<_>>()
        );
        let document = parse(&text).parts()[0].document.clone();
        (self.compiler)
            .compile(&self.writer.write(document).unwrap())
            .unwrap()
    }

    /// Whether the flow goes on in `state`, and whether a new connection would be allowed.
    fn after(&mut self, state: State) -> [bool; 2] {
        let snapshot = self.compile(state);
        let port = format!("{}/80", self.protocol).parse().unwrap();
        let question = ([10, 1, 0, 1].into(), [10, 97, 0, 1].into(), port);
        let it = locate(&snapshot, question, Side(0));
        let goes_on = match snapshot.judge_open(&it, self.history).unwrap() {
            OpenDecision::Decided(decision) => decision.is_allowed(),
            OpenDecision::Draining => true,
        };
        self.history.last_judged = snapshot.generation();
        let new = snapshot.judge(&it.source, &it.destination, port, |_| ());
        [goes_on, new.is_allowed()]
    }
}

fn with_backends(backends: &[u8]) -> State<'_> {
    State { backends, ..START }
}

#[test]
fn a_denied_or_unknown_newcomer_holds_up_only_new_connections() {
    for protocol in ["tcp", "udp"] {
        let mut flow = Flow::open(protocol, START);
        assert_eq!(flow.after(with_backends(&[1, 2, 9])), [true, false]);
        let joined = with_backends(&[1, 2, 3]);
        assert_eq!(flow.after(joined), [true, false]);
        let unrelated_rule = State {
            denied: &[3, 7],
            ..joined
        };
        assert_eq!(flow.after(unrelated_rule), [true, false]);
    }
}

#[test]
fn denying_any_backend_that_the_flow_may_have_cuts_it() {
    let denied = &[2, 3];
    assert_eq!(
        Flow::open("tcp", START).after(State { denied, ..START }),
        [false, false]
    );

    let mut flow = Flow::open("tcp", START);
    let left = with_backends(&[1]);
    assert_eq!(flow.after(left), [true, true]);
    assert_eq!(flow.after(State { denied, ..left }), [false, true]);
}

#[test]
fn a_backend_that_left_before_the_flow_opened_does_not_count() {
    let mut flow = Flow::open("tcp", START);
    let left = with_backends(&[1]);
    flow.after(left);
    flow.history.opened = flow.history.last_judged;
    let denied = &[2, 3];
    assert_eq!(flow.after(State { denied, ..left }), [true, true]);
}

#[test]
fn a_flow_drains_from_an_empty_service_until_policy_changes() {
    let (empty, denied) = (with_backends(&[]), &[1, 3]);
    for pods in [START.pods, &[]] {
        let mut flow = Flow::open("tcp", START);
        assert_eq!(flow.after(State { pods, ..empty }), [true, false]);
        let changed = State {
            pods,
            denied,
            ..empty
        };
        assert_eq!(flow.after(changed), [false, false]);
    }
}

#[test]
fn a_udp_flow_may_move_to_a_newcomer_once_a_backend_has_left() {
    for (protocol, goes_on) in [("tcp", true), ("udp", false)] {
        let mut flow = Flow::open(protocol, START);
        assert_eq!(flow.after(with_backends(&[1, 3])), [goes_on, false]);
    }
}

#[test]
fn a_flow_whose_backends_are_all_gone_is_judged_by_the_present_ones() {
    let replaced = State {
        pods: &[3],
        ..with_backends(&[3])
    };
    assert_eq!(Flow::open("tcp", START).after(replaced), [false, false]);
}
