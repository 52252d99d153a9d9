//! From two API servers, through the export, to packets crossing a running box.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use picket_lab::servers::Kube;
use picket_lab::{
    Appliance, Echo, Process, WAIT_LIMIT, Wire, begin_connecting, connect, needs, round_trip,
    usable_cores, wait_for,
};
use serde_json::json;

use crate::support::*;

const SERVER: &str = "10.2.0.1";
/// Enough for a dropped packet to have been answered, had it passed. The counters are the proof.
const BRIEFLY: Duration = Duration::from_millis(200);

struct Border {
    east: Kube,
    west: Kube,
    dir: Workdir,
    wire: Wire,
    appliance: Appliance,
    _running: (Process, Echo),
}

impl Border {
    fn start() -> Result<Self> {
        let ([east, west], dir) = (Kube::start_many()?, Workdir::new()?);
        for (name, kube) in [("east", &east), ("west", &west)] {
            install(kube)?;
            let user = json!({ "token": kube.token("picket", "box")? });
            dir.write(name, kube.kubeconfig(&kube.url(), &user))?;
        }
        west.add_pod("default", "server", "server", SERVER)?;
        dir.configure(
            "kubeconfig = 'west'\n\
             [[cluster]]\nname = 'east'\nkubeconfig = 'east'\npod_cidrs = ['10.1.0.0/16']",
        )?;
        let config = dir.read("clusters.toml")?;
        dir.write("clusters.toml", config.replacen("10.1.", "10.2.", 1))?;
        let export = dir.watch("")?;

        let wire = Wire::new(1)?;
        wire.west.add_address(&format!("{SERVER}/8"))?;
        for host in 1..=3 {
            wire.east.add_address(&format!("10.1.0.{host}/8"))?;
        }
        let echo = Echo::start(wire.west.netns(), server())?;
        let ports = [("eth1", "east"), ("eth2", "west")];
        dir.write(
            "picket.toml",
            Appliance::config("policy", &ports, &usable_cores()?[..1]),
        )?;
        let appliance = Appliance::start(&wire.border, &PICKET, &dir.path("picket.toml"))?;
        Ok(Self {
            east,
            west,
            dir,
            wire,
            appliance,
            _running: (export, echo),
        })
    }

    fn connect(&self, from: &str, within: Duration) -> Result<TcpStream> {
        Ok(connect(
            self.wire.east.netns(),
            from.parse()?,
            server(),
            within,
        )?)
    }

    fn drops(&self) -> f64 {
        self.appliance
            .metric("picket_packets_total", &[("verdict", "drop")])
            .unwrap()
    }

    /// Waits until the box drops what is sent on `stream`.
    fn await_cut(&self, stream: &TcpStream) -> Result<()> {
        let before = self.drops();
        wait_for("the cut", || {
            round_trip(stream, BRIEFLY).is_err() && self.drops() > before
        })
    }

    /// Waits until the box enforces the revision in the folder.
    fn await_reload(&self) -> Result<()> {
        wait_for("the reload", || {
            let index = self.dir.read("policy/index.toml").unwrap();
            let revision = index.split('"').nth(1).unwrap();
            self.appliance
                .metric("picket_policy_info", &[("revision", revision)])
                .is_ok()
        })
    }

    fn a_new_pods_first_connection_opens_once_the_pod_is_known(&self) -> Result<()> {
        let unknown = || {
            self.appliance
                .metric("picket_drops_total", &[("reason", "unknown_pod")])
        };
        let stream = begin_connecting(self.wire.east.netns(), "10.1.0.1".parse()?, server())?;
        wait_for("the first SYN's drop", || {
            unknown().is_ok_and(|drops| drops > 0.0)
        })?;
        assert!(stream.peer_addr().is_err() && stream.take_error()?.is_none());

        self.east
            .add_pod("default", "early", "client", "10.1.0.1")?;
        wait_for("the same attempt's retry", || stream.peer_addr().is_ok())?;
        stream.set_nonblocking(false)?;
        Ok(round_trip(&stream, WAIT_LIMIT)?)
    }

    fn a_reused_address_stays_with_the_new_pod_and_the_old_pods_flows_end(&self) -> Result<()> {
        const REUSED: &str = "10.1.0.2";
        self.east.add_pod("default", "old", "client", REUSED)?;
        let old = self.connect(REUSED, WAIT_LIMIT)?;
        round_trip(&old, WAIT_LIMIT)?;

        self.east.add_pod("default", "new", "client", REUSED)?;
        self.east.delete_pod("default", "old")?;
        wait_for("the new pod alone", || {
            let allowed = |pod| self.dir.verdict(pod, SERVER) == "allow";
            allowed("east/default/new") && !allowed("east/default/old")
        })?;
        self.await_reload()?;
        round_trip(&self.connect(REUSED, WAIT_LIMIT)?, WAIT_LIMIT)?;
        self.await_cut(&old)
    }

    fn a_new_policy_cuts_only_the_connections_that_it_denies(&self) -> Result<()> {
        self.east
            .add_pod("default", "third", "client", "10.1.0.3")?;
        let [kept, cut] = [
            self.connect("10.1.0.1", WAIT_LIMIT)?,
            self.connect("10.1.0.3", WAIT_LIMIT)?,
        ];
        round_trip(&cut, WAIT_LIMIT)?;
        let only_one = json!([{ "from": [{ "ipBlock": { "cidr": "10.1.0.1/32" } }] }]);
        self.west
            .add_policy("default", "only-one", "server", &only_one)?;
        self.await_cut(&cut)?;
        assert_eq!(self.dir.verdict("10.1.0.3", SERVER), "deny");
        assert!(self.connect("10.1.0.3", BRIEFLY).is_err());
        Ok(round_trip(&kept, WAIT_LIMIT)?)
    }
}

fn server() -> SocketAddr {
    SocketAddr::new(SERVER.parse().unwrap(), 80)
}

#[test]
fn changes_in_two_clusters_reach_the_wire() -> Result<()> {
    needs!(root);
    needs_servers!();
    let border = Border::start()?;
    border.a_new_pods_first_connection_opens_once_the_pod_is_known()?;
    border.a_reused_address_stays_with_the_new_pod_and_the_old_pods_flows_end()?;
    border.a_new_policy_cuts_only_the_connections_that_it_denies()
}
