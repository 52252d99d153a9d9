//! The rig: it compiles a policy, sends frames and checks their verdicts.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use picket_engine::settings::Mode;
use picket_engine::{
    Arrival, Counter, Counters, DropReason, Record, Simulation, Time, Verdict, Worker,
};
use picket_model::{BorderFile, Policy, Timestamp};
use picket_policy::{BlockRequest, Compiler, Side, Sides, Snapshot};

use super::frame_log::{Emitted, FrameId, FrameLog, TestFrame};
use super::plan::{Plan, Variant};
use super::world::{DB, EAST_NODE, Host, WEB, WEST_NODE};
use crate::frames::{Connection, Ip};

pub const EAST: Side = Side(0);
pub const WEST: Side = Side(1);

pub struct Rig {
    pub variant: Variant,
    /// The policy's text.
    pub policy: String,
    compiler: Compiler,
    snapshot: Arc<Snapshot>,
    simulation: Simulation<TestFrame>,
    counters: Vec<Arc<Counters>>,
    sides: usize,
    frame_log: FrameLog,
    queue: usize,
}

fn parse(text: &str) -> Policy {
    Policy::parse(Path::new("policy.toml"), text).unwrap_or_else(|error| panic!("{error}"))
}

fn records(worker: &Worker<TestFrame>, now: Time) -> Vec<Record> {
    let (mut records, mut from) = (Vec::new(), Some(0));
    while let Some(slot) = from {
        from = worker.scan(slot, now, |record| {
            records.push(*record);
            true
        });
    }
    records
}

/// Setting up and inspecting.
impl Rig {
    pub fn new(plan: &Plan, variant: Variant) -> Self {
        let mut compiler = Compiler::new(Sides::new(&plan.sides));
        let snapshot = (compiler.compile(&parse(&plan.policy))).expect("the sides fit the policy");
        let mut rig = Self::on(snapshot, plan, variant);
        rig.compiler = compiler;
        rig
    }

    /// Starts from a compiled snapshot. Later snapshots must come through [`Rig::switch_to`].
    pub(crate) fn on(snapshot: Arc<Snapshot>, plan: &Plan, variant: Variant) -> Self {
        let sides = plan.sides.len();
        let mut simulation = Simulation::new(plan.setup(variant.workers));
        let workers = simulation.workers().iter();
        Self {
            variant,
            policy: plan.policy.clone(),
            snapshot,
            compiler: Compiler::new(Sides::new(&plan.sides)),
            counters: workers.map(|worker| worker.counters().clone()).collect(),
            simulation,
            sides,
            frame_log: FrameLog::default(),
            queue: 0,
        }
    }

    pub(crate) fn switch_to(&mut self, snapshot: Arc<Snapshot>) {
        self.snapshot = snapshot;
    }

    /// Replaces the compiler. Call it before any packet is sent, since generations start again.
    pub fn use_compiler(&mut self, compiler: Compiler) {
        self.compiler = compiler;
    }

    pub fn load(&mut self, policy: &Policy) {
        self.snapshot = (self.compiler.compile(policy)).expect("the sides fit the policy");
    }

    /// Reloads the policy with `old` replaced by `new`.
    #[track_caller]
    pub fn edit(&mut self, old: &str, new: &str) {
        assert!(self.policy.contains(old), "the policy has no `{old}`");
        self.policy = self.policy.replace(old, new);
        self.load(&parse(&self.policy));
    }

    /// Reloads the policy with `toml` added to its end.
    pub fn append(&mut self, toml: &str) {
        self.policy = format!("{}\n{toml}", self.policy);
        self.load(&parse(&self.policy));
    }

    /// Reloads the policy with the border rules `toml`, which last until the next reload.
    pub fn set_border(&mut self, toml: &str) {
        let mut document = parse(&self.policy).parts()[0].document.clone();
        let border = BorderFile::parse(Path::new("border.toml"), toml);
        border.expect("the rules are valid").add_to(&mut document);
        self.load(&Policy::from_document(document).expect("the policy is valid"));
    }

    /// Replaces the blocks with one for each of `ends`.
    pub fn block(&mut self, ends: &[&str], ports: &[&str]) {
        let request = BlockRequest {
            ends: ends.iter().map(|it| it.parse().expect("an end")).collect(),
            ports: ports.iter().map(|it| it.parse().expect("a port")).collect(),
            ..BlockRequest::default()
        };
        let blocks = (!ends.is_empty()).then(|| request.blocks("root".into(), Timestamp(0)));
        let blocks = blocks.transpose().expect("the request is valid");
        self.compiler.set_blocks(blocks.unwrap_or_default().into());
        self.load(&self.snapshot.unresolved_policy().clone());
    }

    /// Changes the mode, as SIGHUP does.
    pub fn set_mode(&mut self, mode: Mode) {
        self.compiler.reevaluate_all_flows();
        self.load(&self.snapshot.unresolved_policy().clone());
        for worker in self.simulation.workers() {
            worker.set_mode(mode);
        }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn wait(&mut self, seconds: u64) {
        self.wait_millis(seconds * 1000);
    }

    pub fn wait_millis(&mut self, millis: u64) {
        let now = Time(self.simulation.now().0 + millis);
        (self.simulation).advance(&self.snapshot, now, &mut self.frame_log);
    }

    /// Cuts every flow, as `picket flows --kill` does.
    pub fn kill_flows(&mut self) {
        let now = self.simulation.now();
        for worker in self.simulation.workers() {
            for record in &records(worker, now) {
                worker.kill(record, now, &mut self.frame_log);
            }
        }
    }

    /// Replaces every flow with its stored form, as a restart or a failover does.
    pub fn restore_flows(&mut self) {
        let now = self.simulation.now();
        for worker in self.simulation.workers() {
            for record in &records(worker, now) {
                let stored = Record::decode(&record.encode()).expect("a record decodes");
                let imported = worker.import(&stored, &self.snapshot, now, &mut self.frame_log);
                imported.expect("the flow has room");
            }
        }
    }

    /// Like [`Self::restore_flows`], but as a restart does it: no flow is judged until later.
    pub fn restart(&mut self) {
        let now = self.simulation.now();
        for worker in self.simulation.workers() {
            let saved: Vec<_> = (records(worker, now).iter())
                .map(|it| Record::decode(&it.encode()).expect("a record decodes"))
                .collect();
            let lost = worker.restore(&saved, &self.snapshot, now, &mut self.frame_log);
            assert_eq!(lost, 0);
        }
    }

    pub fn set_stale(&mut self, clusters: &[&str]) {
        let ids = clusters
            .iter()
            .filter_map(|name| self.snapshot.cluster_id(name));
        let stale = ids.collect();
        for worker in self.simulation.workers() {
            worker.set_stale_clusters(stale);
        }
    }

    pub fn ip(&self, host: Host) -> IpAddr {
        host.address(self.variant.is_v6)
    }

    pub fn at(&self, host: Host, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip(host), port)
    }

    /// A counter, summed over the workers.
    pub fn count(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.counters.iter().map(|one| counter(one).get()).sum()
    }

    /// How many frames the workers counted under `verdict`.
    pub fn packets(&self, verdict: Verdict) -> u64 {
        let both = |one: &Arc<Counters>| one.packets(EAST, verdict) + one.packets(WEST, verdict);
        self.counters.iter().map(both).sum()
    }

    pub fn flows(&self) -> u64 {
        self.count(|counters| &counters.flows)
    }

    /// `None` while the frame is held.
    pub fn verdict(&self, id: FrameId) -> Option<Verdict> {
        (self.frame_log.get(id)).map(|emitted| emitted.result.verdict)
    }

    #[track_caller]
    pub fn emitted(&self, id: FrameId) -> &Emitted {
        self.frame_log.get(id).expect("the frame is not held")
    }

    /// Drops held fragments, then compares the counters with the frames that were emitted.
    pub fn check_counters(&mut self) {
        self.simulation.drop_fragments(&mut self.frame_log);
        assert_eq!(self.count(|counters| &counters.fragments_held), 0);
        let mut given: HashMap<_, [u64; 2]> = HashMap::new();
        for emitted in self.frame_log.all() {
            let emitted = emitted.expect("every frame comes back");
            let total = given.entry((emitted.from, emitted.result.verdict));
            let [packets, bytes] = total.or_default();
            (*packets, *bytes) = (*packets + 1, *bytes + emitted.wire_len as u64);
        }
        for side in (0..self.sides).map(|side| Side(side as u8)) {
            for verdict in Verdict::all() {
                let counted: [u64; 2] = [Counters::packets, Counters::bytes]
                    .map(|read| self.counters.iter().map(|c| read(c, side, verdict)).sum());
                let given = given.get(&(side, verdict)).copied().unwrap_or_default();
                assert_eq!(counted, given, "{verdict:?} from {side:?}");
            }
        }
    }
}

/// Sending.
impl Rig {
    /// The side that `packet` comes from if its source is not spoofed.
    fn home(&self, packet: &Ip) -> Side {
        let is_away = |address, side| self.snapshot.locate(address, side).is_elsewhere();
        let goes_east = is_away(packet.destination, WEST) && !is_away(packet.source, WEST);
        Side(u8::from(is_away(packet.source, EAST) || goes_east))
    }

    /// The sender and receiver of a tunnel from `side`.
    pub fn nodes(&self, side: Side) -> [IpAddr; 2] {
        let mut nodes = [EAST_NODE, WEST_NODE].map(|node| self.ip(node));
        nodes.rotate_left(usize::from(side != EAST));
        nodes
    }

    /// `packet` in this variant's encapsulation.
    pub fn wrap(&self, from: Side, packet: &Ip) -> Vec<u8> {
        self.variant.encap.frame(packet, self.nodes(from))
    }

    /// Delivers frames together. Each comes with its sides and its length on the wire.
    pub fn inject_frames(
        &mut self,
        frames: impl IntoIterator<Item = ([Side; 2], Vec<u8>, usize)>,
    ) -> Vec<FrameId> {
        let (mut ids, mut arrivals) = (Vec::new(), Vec::new());
        for ([from, to], bytes, wire_len) in frames {
            let (id, frame) = self.frame_log.register(bytes, wire_len);
            self.queue += 1;
            ids.push(id);
            arrivals.push((self.queue, Arrival { frame, from, to }));
        }
        (self.simulation).deliver_together(&self.snapshot, arrivals, &mut self.frame_log);
        ids
    }

    pub fn inject_frame(&mut self, from: Side, frame: Vec<u8>) -> FrameId {
        let len = frame.len();
        self.inject_frames([([from, Side(from.0 ^ 1)], frame, len)])[0]
    }

    pub fn inject(&mut self, packet: impl Into<Ip>) -> FrameId {
        self.inject_together([packet])[0]
    }

    /// Delivers all the packets before any worker polls its handoff rings.
    pub fn inject_together(&mut self, all: impl IntoIterator<Item: Into<Ip>>) -> Vec<FrameId> {
        let arrival = |packet: Ip| {
            let from = self.home(&packet);
            let frame = self.wrap(from, &packet);
            let len = frame.len();
            ([from, Side(from.0 ^ 1)], frame, len)
        };
        let frames: Vec<_> = all.into_iter().map(Into::into).map(arrival).collect();
        self.inject_frames(frames)
    }

    #[track_caller]
    pub fn send_frame(&mut self, from: Side, frame: Vec<u8>) -> Verdict {
        let id = self.inject_frame(from, frame);
        self.emitted(id).result.verdict
    }

    #[track_caller]
    pub fn send_from(&mut self, from: Side, packet: impl Into<Ip>) -> Verdict {
        self.send_frame(from, self.wrap(from, &packet.into()))
    }

    #[track_caller]
    pub fn send(&mut self, packet: impl Into<Ip>) -> Verdict {
        let id = self.inject(packet);
        self.emitted(id).result.verdict
    }

    #[track_caller]
    pub fn passes(&mut self, packet: impl Into<Ip>) {
        self.all_pass([packet]);
    }

    #[track_caller]
    pub fn all_pass(&mut self, packets: impl IntoIterator<Item: Into<Ip>>) {
        for (at, packet) in packets.into_iter().enumerate() {
            let verdict = self.send(packet);
            let passed = matches!(verdict, Verdict::Forward(_));
            assert!(passed, "packet {at}: {verdict:?}");
        }
    }

    #[track_caller]
    pub fn drops(&mut self, packet: impl Into<Ip>, reason: DropReason) {
        assert_eq!(self.send(packet), Verdict::Drop(reason));
    }

    /// Sends `packets` one by one, and gives the verdicts that they have after the last.
    pub fn verdicts(&mut self, packets: impl IntoIterator<Item: Into<Ip>>) -> Vec<Option<Verdict>> {
        let ids: Vec<_> = packets.into_iter().map(|one| self.inject(one)).collect();
        ids.iter().map(|one| self.verdict(*one)).collect()
    }

    /// A datagram from `web` to `db` that policy allows, and its reply.
    pub fn datagrams(&self, len: usize) -> [Ip; 2] {
        let [client, server] = self.connection().ends;
        [Ip::udp(client, server, len), Ip::udp(server, client, len)]
    }

    /// A connection from `web` to `db` that policy allows, with nothing sent yet.
    pub fn connection(&self) -> Connection {
        Connection::new(self.at(WEB, 40_000), self.at(DB, 443))
    }

    /// The same after its handshake and one exchange.
    #[track_caller]
    pub fn established(&mut self) -> Connection {
        self.establish(self.connection())
    }

    #[track_caller]
    pub fn establish(&mut self, mut connection: Connection) -> Connection {
        self.all_pass(connection.handshake());
        self.all_pass(connection.exchange());
        connection
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the scenario failed in {:?}", self.variant);
        }
    }
}

impl Plan {
    /// Runs `scenario` on a fresh rig in each variant, and checks the counters afterwards.
    pub fn run(&self, mut scenario: impl FnMut(&mut Rig)) {
        for &workers in &self.workers {
            for &is_v6 in &self.families {
                for &encap in &self.encaps {
                    let variant = Variant {
                        workers,
                        is_v6,
                        encap,
                    };
                    let mut rig = Rig::new(self, variant);
                    scenario(&mut rig);
                    rig.check_counters();
                }
            }
        }
    }
}

/// Runs `scenario` under the default [`Plan`].
pub fn everywhere(scenario: impl FnMut(&mut Rig)) {
    Plan::default().run(scenario);
}
