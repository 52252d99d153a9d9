//! BGP with the real BIRD: the shipped recipe on a routed box, and a session across a wire.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use nix::sys::signal::Signal;
use pcap_tests::live::{Border, CLUSTERS, EAST, Testbed, WEST, allowing, at, gateway_of, picket};
use picket_lab::{Netns, Process, needs, wait_for};

use crate::enforcement::audit;
use crate::operator::Operator;

const RECIPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/bird");
/// The range that the western router announces.
const WESTERN: &str = "10.2.7.0/24";

struct Bird {
    process: Process,
    netns: Netns,
    socket: PathBuf,
}

impl Bird {
    fn start(testbed: &Testbed, netns: &Netns, name: &str, config: &str) -> Result<Self> {
        let [file, socket] = ["conf", "ctl"].map(|end| testbed.path(&format!("{name}.{end}")));
        let quick = config.replace(
            "neighbor",
            "connect delay time 1; connect retry time 1; neighbor",
        );
        fs::write(&file, quick)?;
        let mut command = Command::new("bird");
        command.arg("-f").arg("-c").arg(file).arg("-s").arg(&socket);
        Ok(Self {
            process: netns.spawn(&mut command)?,
            netns: netns.clone(),
            socket,
        })
    }

    /// The routers of both sides. `peers` has the address and the AS of each one's neighbour.
    fn routers(testbed: &Testbed, peers: [String; 2]) -> Result<[Self; 2]> {
        let config = |own, number, range, peer| {
            format!(
                "router id {own}; protocol device {{}}
                 protocol static {{ ipv4; route {range} unreachable; }}
                 protocol bgp border {{
                     local {own} as {number}; neighbor {peer}; multihop 1;
                     ipv4 {{ import all; export all; }};
                 }}"
            )
        };
        let east = config(EAST, 65001, "10.1.7.0/24", &peers[0]);
        let west = config(WEST, 65002, WESTERN, &peers[1]);
        Ok([
            Self::start(testbed, testbed.east.netns(), "east", &east)?,
            Self::start(testbed, testbed.west.netns(), "west", &west)?,
        ])
    }

    fn ask(&self, command: &str) -> Result<String> {
        let socket = self.socket.display();
        self.netns.exec(&format!("birdc -s {socket} {command}"))
    }

    fn has_western_route(&self) -> Result<bool> {
        Ok(self.ask("show route")?.contains(WESTERN))
    }

    fn await_western_route(&self, wanted: bool) -> Result<()> {
        let change = if wanted { "announced" } else { "withdrawn" };
        wait_for(&format!("the route to be {change}"), || {
            self.has_western_route().is_ok_and(|has| has == wanted)
        })
    }
}

fn start_announcing(border: &Border, bird: &Bird) -> Result<Process> {
    let folders = [picket().parent().map(PathBuf::from).unwrap_or_default()];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)))?;
    let mut command = Command::new(format!("{RECIPE}/picket-announce"));
    (command.arg("--config").arg(border.path("picket.toml")))
        .env("PATH", path)
        .env("BIRD_SOCKET", &bird.socket)
        .env("RUNTIME_DIRECTORY", border.path("announce"));
    border.wire.border.spawn(&mut command)
}

#[test]
fn routes_are_announced_only_while_the_box_forwards() -> Result<()> {
    needs!(root, "bird", "birdc", "ip");
    let testbed = Testbed::routed(&allowing(&["tcp/80"]))?;
    testbed.add_config("[enforcement]\nmode = 'enforce'")?;
    let mut border = testbed.start()?;
    let gateways = [EAST, WEST].map(gateway_of);
    let recipe = fs::read_to_string(format!("{RECIPE}/bird.conf"))?
        .replace("192.168.1.2", &gateways[0].to_string())
        .replace("192.168.2.2", &gateways[1].to_string())
        .replace("192.168.1.1", &EAST.to_string())
        .replace("192.168.2.1", &WEST.to_string())
        .replace("log syslog all", "log stderr all")
        .replace(
            "/run/picket-announce",
            &border.path("announce").to_string_lossy(),
        );
    let bird = Bird::start(&border, &border.wire.border, "box", &recipe)?;
    let [east, _west] = Bird::routers(&border, gateways.map(|own| format!("{own} as 65000")))?;

    // The box learns the route, but does not announce it by itself.
    let is_in_kernel = |border: &Border| {
        (border.wire.border.exec("ip route")).is_ok_and(|routes| routes.contains(WESTERN))
    };
    wait_for("the box to learn the routes", || {
        is_in_kernel(&border)
            && bird
                .ask("show route")
                .is_ok_and(|all| all.contains("10.1.7.0"))
    })?;
    assert!(!east.has_western_route()?);
    fs::create_dir(border.path("announce"))?;
    let mut announcer = start_announcing(&border, &bird)?;
    east.await_western_route(true)?;
    let behind = "10.2.7.1".parse()?;
    border.west.add_address(behind)?;
    let _server = border.west.serve(at(behind, 80))?;
    border.east.connect(EAST, at(behind, 80))?;

    bird.ask("configure")?;
    wait_for("BIRD to read its file", || {
        bird.process.stderr().contains("Reconfigured")
    })?;
    let log = bird.process.stderr();
    // It was enabled once, and neither disabled nor restarted since.
    assert_eq!(log.matches("protocol announce4").count(), 1, "{log}");

    let killed = Instant::now();
    border.daemon.process.kill()?;
    east.await_western_route(false)?;
    println!("withdrawn {:?} after the kill", killed.elapsed());
    assert!(east.ask("show protocols")?.contains("Established") && is_in_kernel(&border));
    border.start_again()?;
    east.await_western_route(true)?;

    // A daemon that hangs keeps the traffic from the kernel, in audit mode too.
    audit(&mut border)?;
    border.await_count("picket_fails_open", &[], |is_open| is_open == 1)?;
    border.daemon.process.signal(Signal::SIGSTOP)?;
    east.await_western_route(false)?;
    border.daemon.process.signal(Signal::SIGCONT)?;
    east.await_western_route(true)?;

    // The kernel forwards for a dead one, so a new watcher announces its routes.
    announcer.terminate()?;
    east.await_western_route(false)?;
    border.daemon.process.kill()?;
    let mut announcer = start_announcing(&border, &bird)?;
    east.await_western_route(true)?;
    border.east.connect(EAST, at(behind, 80))?;
    announcer.terminate().map(drop)
}

#[test]
fn a_session_across_a_wire_needs_routers_and_the_drop_says_so() -> Result<()> {
    needs!(root, "bird", "birdc");
    let mut border = Border::start(CLUSTERS)?;
    let monitor = border.listen("monitor --port tcp/179 --count 1")?;
    let peers = [format!("{WEST} as 65002"), format!("{EAST} as 65001")];
    let [east, _west] = Bird::routers(&border, peers)?;
    let line = monitor.finish()?;
    assert!(
        line.contains("not_router") && line.contains("`routers`"),
        "{line}"
    );
    assert!(!east.has_western_route()?);

    border.daemon.process.terminate()?;
    border.add_config(&format!("[control]\nrouters = ['{EAST}', '{WEST}']"))?;
    border.start_again()?;
    east.await_western_route(true)
}
