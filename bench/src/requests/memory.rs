//! What inspected flows add to the resident memory of an engine that is already built.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process;

use anyhow::{Result, ensure};
use pcap_tests::frames::{Connection, Ip, Who};
use picket_engine::{Arrival, FrameResult, Packet, Settings, Setup, Sink, Time};
use picket_model::Policy;
use picket_policy::{Compiler, Side, Sides};

use super::network::SERVER;
use super::policy::{INSPECTED, POLICY};
use crate::scale::peak_megabytes;

struct Frame(Vec<u8>);

impl picket_engine::Frame for Frame {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

struct Discard;

impl Sink<Frame> for Discard {
    fn emit(&mut self, _: Arrival<Frame>, _: FrameResult, _: Option<&Packet>) {}

    fn wake(&mut self, _: usize) {}
}

/// In megabytes, for HTTP/1 connections that have each had one request answered.
pub fn of_idle_flows(flows: u32) -> Result<f64> {
    let policy = Policy::parse(Path::new("policy.toml"), POLICY)?;
    let snapshot = Compiler::new(Sides::new([["east"], ["west"]])).compile(&policy)?;
    let mut worker = Setup::seeded(Settings::default(), 1, 2, 0)
        .build()
        .remove(0);
    let before = peak_megabytes(process::id())?;
    for number in 0..flows {
        let client = Ipv4Addr::new(10, 1, 0, 1 + (number % 100) as u8);
        let client = SocketAddr::from((client, 1024 + (number / 100) as u16));
        let mut c = Connection::new(client, (SERVER, INSPECTED).into());
        let handshake = c.handshake().map(Ip::from);
        let exchange = [
            c.write(Who::Client, "GET /api/v1/ HTTP/1.1\r\n\r\n"),
            c.write(Who::Server, "HTTP/1.1 204 No Content\r\n\r\n"),
        ];
        for packet in handshake.into_iter().chain(exchange) {
            let from = u8::from(packet.source == SERVER);
            let (frame, from, to) = (Frame(packet.frame()), Side(from), Side(from ^ 1));
            let mut arrivals = vec![Arrival { frame, from, to }];
            worker.receive(&snapshot, Time::default(), &mut arrivals, &mut Discard);
        }
    }
    let counters = worker.counters();
    let counts = [&counters.flows_inspected, &counters.requests_allowed].map(|it| it.get());
    ensure!(
        counts == [u64::from(flows); 2],
        "not every flow was inspected: {counts:?}"
    );
    Ok(peak_megabytes(process::id())? - before)
}
