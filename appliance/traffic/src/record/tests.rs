//! A real engine and recorder. The store cannot start, so everything stays in memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;

use picket_engine::{Arrival, FlowView, FrameResult, Packet, Setup, Sink, Time, Worker};
use picket_model::{Policy, Timestamp};
use picket_policy::{Compiler, Side, Sides, Snapshot};

use super::{Recorder, Settings};
use crate::{Counter, Limits, Outcome, Row, Traffic};

/// East and north share a side. Only UDP ports below 30000 are open.
const POLICY: &str = r#"version = 1
cluster = [
  { name = "east", networks = "10.1.0.0/16" },
  { name = "north", networks = "10.3.0.0/16" },
  { name = "west", networks = "10.2.0.0/16" },
]
endpoint = [
  { cluster = "north", namespace = "a", name = "job-1", workload = "CronJob/job", addresses = "10.3.0.1" },
  { cluster = "west", namespace = "b", name = "db-0", workload = "StatefulSet/db", addresses = "10.2.0.1" },
]
rule = [{ action = "allow", ports = "udp/1-29999" }]
"#;
const JOB: [u8; 4] = [10, 3, 0, 1];
const DB: [u8; 4] = [10, 2, 0, 1];
const FRAME: usize = 42;

struct Counting(Counter);

impl<F> Sink<F> for Counting {
    fn emit(&mut self, _: Arrival<F>, result: FrameResult, packet: Option<&Packet>) {
        packet.inspect(|packet| self.0.frame_judged(packet, result));
    }

    fn wake(&mut self, _: usize) {}

    fn flow_opened(&mut self, flow: FlowView<'_>, result: FrameResult) {
        self.0.flow_opened(flow, result);
    }

    fn flow_removed(&mut self, flow: FlowView<'_>) {
        self.0.flow_removed(flow);
    }
}

struct Datagram([u8; FRAME]);

impl picket_engine::Frame for Datagram {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

struct Rig {
    recorder: Arc<Recorder>,
    compiler: Compiler,
    snapshot: Arc<Snapshot>,
    engine: Worker<Datagram>,
    sink: Counting,
    arrivals: Vec<Arrival<Datagram>>,
    now: Time,
}

impl Rig {
    fn new(slots: usize) -> Self {
        let sides = vec![vec!["east".into(), "north".into()], vec!["west".into()]];
        let mut compiler = Compiler::new(Sides::new(&sides));
        let settings = Settings {
            file: "traffic".into(),
            limits: Limits {
                keep_seconds: 60,
                file_bytes: 0,
            },
            program: "/nonexistent".into(),
        };
        let recorder = Arc::new(Recorder::new(settings, sides));
        let mut settings = picket_engine::Settings::default();
        settings.flows.max.0 = slots;
        let policy = Policy::parse("policy".as_ref(), POLICY).unwrap();
        let mut rig = Self {
            snapshot: compiler.compile(&policy).unwrap(),
            compiler,
            engine: Setup::seeded(settings, 1, 2, 0).build().remove(0),
            sink: Counting(recorder.counters(1, slots).remove(0)),
            recorder,
            arrivals: Vec::with_capacity(1),
            now: Time(1_000_000_000_000),
        };
        rig.round();
        rig
    }

    fn round(&mut self) {
        self.sink.0.begin_round(&self.snapshot, false, self.now);
        self.sink.0.poll(&self.engine);
    }

    fn send(&mut self, from: ([u8; 4], u16), to: ([u8; 4], u16)) {
        let mut frame = [0; FRAME];
        frame[12..24].copy_from_slice(&[8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17]);
        frame[26..30].copy_from_slice(&from.0);
        frame[30..34].copy_from_slice(&to.0);
        frame[34..36].copy_from_slice(&from.1.to_be_bytes());
        frame[36..38].copy_from_slice(&to.1.to_be_bytes());
        frame[39] = 8;
        let side = u8::from(from.0[1] == 2);
        self.arrivals.push(Arrival {
            frame: Datagram(frame),
            from: Side(side),
            to: Side(1 - side),
        });
        (self.engine).receive(&self.snapshot, self.now, &mut self.arrivals, &mut self.sink);
    }

    fn traffic(&mut self) -> Traffic {
        let (recorder, mut items) = (self.recorder.clone(), Vec::new());
        thread::scope(|scope| {
            let asking = scope.spawn(|| {
                recorder.traffic(Timestamp(0), |item| {
                    items.push(item);
                    Ok::<_, Infallible>(())
                })
            });
            while !asking.is_finished() {
                self.now.0 += 1;
                self.round();
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        items.into_iter().collect()
    }
}

fn totals<'a>(rows: impl IntoIterator<Item = &'a Row>) -> [u64; 2] {
    (rows.into_iter()).fold([0, 0], |[flows, bytes], it| {
        [flows + it.sums.flows, bytes + it.sums.bytes]
    })
}

#[test]
fn a_burst_that_outruns_the_recorder_is_counted_exactly_and_without_allocating() {
    const FLOWS: u16 = 5000;
    let mut rig = Rig::new(20_000);
    let allocations = allocation_counter::measure(|| {
        for port in 1..=FLOWS {
            rig.send((JOB, 40_000), (DB, port));
            rig.send((DB, port), (JOB, 40_000));
        }
        rig.now.0 += 16_000;
        (0..100).for_each(|_| rig.round());
    });
    assert_eq!(allocations.count_total, 0);
    let traffic = rig.traffic();
    assert_eq!(traffic.rows.len(), usize::from(FLOWS));
    assert_eq!(
        totals(&traffic.rows),
        [1, 2 * FRAME as u64].map(|it| it * u64::from(FLOWS))
    );
    assert_eq!(traffic.coverage.missed, Default::default());
    assert!(
        traffic
            .coverage
            .unreadable
            .unwrap()
            .contains("cannot start")
    );
}

#[test]
fn a_scan_is_counted_as_missed_and_hides_nothing_of_a_cluster_on_its_side() {
    const PROBES: u16 = 4000;
    let mut rig = Rig::new(1000);
    for port in 1..=PROBES {
        rig.send(([10, 1, 0, 9], 40_000), (DB, port));
        rig.send(([10, 1, 0, 9], 40_000), (DB, 30_000 + port));
    }
    rig.send((JOB, 40_000), (DB, 53));
    rig.send((JOB, 40_000), (DB, 30_053));
    let traffic = rig.traffic();
    let rows = |cluster: &'static str, verdict| {
        let rows = traffic.rows.iter();
        totals(rows.filter(|it| it.key.source.cluster == cluster && it.key.verdict == verdict))[0]
    };
    assert_eq!(
        [
            rows("north", Outcome::Allowed),
            rows("north", Outcome::Denied)
        ],
        [1, 1]
    );
    let missed = traffic.coverage.missed;
    assert_eq!(
        rows("east", Outcome::Allowed) + missed.crossed.unwrap().flows,
        u64::from(PROBES)
    );
    assert_eq!(
        rows("east", Outcome::Denied) + missed.denied.unwrap().flows,
        u64::from(PROBES)
    );
}

#[test]
fn a_flows_last_bytes_go_to_its_workload_after_the_pod_is_gone() {
    let mut rig = Rig::new(1000);
    rig.send((JOB, 40_000), (DB, 53));
    rig.send((DB, 53), (JOB, 40_000));
    let next = POLICY
        .replace("job-1", "web-1")
        .replace("CronJob/job", "Deployment/web");
    let next = Policy::parse("policy".as_ref(), &next).unwrap();
    rig.snapshot = rig.compiler.compile(&next).unwrap();
    let rows = rig.traffic().rows;
    assert_eq!(rows.len(), 1, "{rows:?}");
    assert_eq!(rows[0].key.source.path(), "north/a/CronJob/job");
    assert_eq!(totals(&rows), [1, 2 * FRAME as u64]);
}

#[test]
fn unanswered_flows_that_wait_in_the_table_are_reported() {
    const PROBES: u16 = 10_000;
    let mut rig = Rig::new(20_000);
    (1..=PROBES).for_each(|port| rig.send((JOB, 40_000), (DB, port)));
    let Traffic { rows, coverage } = rig.traffic();
    assert!(coverage.uncounted > 0 && coverage.missed == Default::default());
    assert_eq!(totals(&rows)[0] + coverage.uncounted, u64::from(PROBES));
}

#[test]
fn rows_that_cannot_be_stored_stay_within_their_memory() {
    use super::pending::{Payer, Pending, ROW_BYTES};
    use crate::shares::Account;

    let (mut pending, mut rows) = (Pending::new(2), 0);
    let long = format!("west/b/{}", "x".repeat(4000));
    let allocations = allocation_counter::measure(|| {
        for number in 0..16_000 {
            let mut row = crate::testing::row("east/a/web", &long, &format!("tcp/{number}"));
            row.sums.uptake = picket_engine::Uptake::ALL[number % 3];
            let payer = Payer {
                account: Account::of(Side(number as u8 % 2), None, 2),
                name: "east".into(),
            };
            let added = pending.add_row(payer, row.key, (row.sums, 0), |_| row.context);
            rows += u64::from(added.is_some());
        }
    });
    assert!(allocations.bytes_max < ROW_BYTES as u64);
    assert_eq!(rows + pending.missed.crossed.unwrap().flows, 16_000);
}
