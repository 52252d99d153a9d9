//! The standby has an inspected flow but not its place in the stream, so it resets the flow.

use anyhow::Result;
use pcap_tests::live::pair::{Mode, Pair, Timers};

use crate::requests::{KeepAlive, check_server, policy, serve};

#[test]
fn after_a_failover_clients_reconnect_and_denied_requests_stay_out() -> Result<()> {
    needs_a_pair!();
    picket_lab::needs!("nginx", "ss");
    let mut pair = Pair::new(Mode::Routed, Timers::Slow, &policy())?.start()?;
    let nginx = serve(&pair.west, "")?;
    let clients = [KeepAlive::open(&pair.east)?, KeepAlive::open(&pair.east)?];
    pair.b.await_flows(2)?;
    for client in &clients {
        client.get("/public")?;
    }

    pair.a.power_off()?;
    pair.b.await_active()?;

    for (client, path) in clients.into_iter().zip(["/public", "/secret"]) {
        client.expect_reset_by(path);
    }
    KeepAlive::open(&pair.east)?.expect_reset_by("/secret");
    check_server(&pair.west, &nginx)
}
