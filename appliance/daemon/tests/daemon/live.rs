//! The daemon on a thread that has only entered the namespace, and on ports that change under it.

use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::Result;
use picket_daemon::{Error, Requests};
use picket_lab::{
    Appliance, Echo, WAIT_LIMIT, Wire, connect, needs, round_trip, usable_cores, wait_for,
};

use crate::heap;

const CLIENT: [u8; 4] = [10, 1, 0, 1];
const SERVER: ([u8; 4], u16) = ([10, 2, 0, 1], 80);

const POLICY: &str = r#"version = 1
cluster = [{ name = "east", networks = "10.1.0.0/16" }, { name = "west", networks = "10.2.0.0/16" }]
rule = [{ action = "allow", ports = "tcp/80" }, { action = "reject" }]
"#;

struct Border<'a> {
    wire: &'a Wire,
    policy: PathBuf,
    requests: &'a Requests,
    daemon: &'a ScopedJoinHandle<'a, Result<(), Error>>,
}

impl Border<'_> {
    /// The whole response, or nothing while nobody listens.
    fn get(&self, path: &str) -> String {
        let response = self.wire.border.run(|| {
            let mut stream = TcpStream::connect(Appliance::METRICS)?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            io::read_to_string(stream)
        });
        response.unwrap_or_default()
    }

    fn wait_for_samples(&self, samples: &[&str]) -> Result<()> {
        wait_for(&samples.join(" and "), || {
            let page = self.get("/metrics");
            samples
                .iter()
                .all(|sample| page.lines().any(|line| line == *sample))
        })
    }

    fn connect(&self, port: u16, within: Duration) -> io::Result<TcpStream> {
        connect(
            self.wire.east.netns(),
            IpAddr::from(CLIENT),
            SocketAddr::from((SERVER.0, port)),
            within,
        )
    }

    /// Uses enough connections to meet every queue and worker.
    fn exchange_traffic(&self) -> io::Result<()> {
        (0..40).try_for_each(|_| round_trip(&self.connect(SERVER.1, WAIT_LIMIT)?, WAIT_LIMIT))
    }
}

/// Runs `test` beside a daemon with three workers, and returns how the daemon ended.
fn with_daemon(
    wire: &Wire,
    test: impl FnOnce(&Border<'_>) -> Result<()>,
) -> Result<Result<(), Error>> {
    // Workers' use of the heap is counted for the whole process.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);

    wire.east.add_address("10.1.0.1/8")?;
    wire.west.add_address("10.2.0.1/8")?;
    let _server = Echo::start(wire.west.netns(), SERVER.into())?;
    let folder = tempfile::tempdir()?;
    let [policy, config] = ["policy.toml", "picket.toml"].map(|name| folder.path().join(name));
    let cores: Vec<_> = usable_cores()?.into_iter().cycle().take(3).collect();
    let text = Appliance::config("policy.toml", &[("eth1", "east"), ("eth2", "west")], &cores);
    fs::write(
        &config,
        text + "[flows]\nmax = 10000\n[flow_log]\npath = 'flows.log'\n",
    )?;
    fs::write(&policy, POLICY)?;
    let requests = Requests::new()?;

    struct StopOnDrop<'a>(&'a Requests);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.stop();
        }
    }
    thread::scope(|scope| {
        let stop = StopOnDrop(&requests);
        let daemon = scope.spawn(|| wire.border.run(|| picket_daemon::run(&config, &requests)));
        let border = Border {
            wire,
            policy,
            requests: &requests,
            daemon: &daemon,
        };
        wait_for("readiness", || {
            daemon.is_finished() || border.get("/readyz").contains("200 OK")
        })?;
        if !daemon.is_finished() {
            test(&border)?;
        }
        drop(stop);
        Ok(daemon.join().unwrap())
    })
}

#[test]
fn workers_do_not_allocate_during_relays_rejects_and_reloads() -> Result<()> {
    needs!(root);
    let before = heap::calls_by_workers();
    with_daemon(&Wire::new(1)?, |border| {
        let at_start = heap::calls_by_workers();
        assert!(
            at_start > before,
            "the count sees workers build their tables"
        );
        for reload in 1..=3 {
            border.exchange_traffic()?;
            let refusal = border.connect(23, WAIT_LIMIT).unwrap_err();
            assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
            fs::write(&border.policy, format!("{POLICY}# revision {reload}"))?;
            let applied = format!(r#"picket_policy_reloads_total{{result="success"}} {reload}"#);
            border.wait_for_samples(&[&applied])?;
        }
        border.exchange_traffic()?;
        border.wait_for_samples(&[
            r#"picket_umem_buffers{state="held"} 0"#,
            r#"picket_umem_buffers{state="sending"} 0"#,
        ])?;
        assert_eq!(heap::calls_by_workers(), at_start);
        Ok(())
    })??;
    Ok(())
}

#[test]
fn a_policy_of_stand_ins_is_refused_and_read_again_on_request() -> Result<()> {
    needs!(root);
    with_daemon(&Wire::new(1)?, |border| {
        let stand_in = "[[endpoint]]\ncluster = 'east'\nnamespace = 'shop'\nname = 'web'\n\
                        addresses = '10.1.0.9'\n";
        let replace = |text: String| {
            let new = border.policy.with_extension("new");
            fs::write(&new, text).and_then(|()| fs::rename(&new, &border.policy))
        };
        replace(format!("{POLICY}{stand_in}"))?;
        border.wait_for_samples(&["picket_policy_endpoints 1"])?;
        replace(format!("{POLICY}{stand_in}stand_in = true"))?;
        border.wait_for_samples(&[r#"picket_policy_reloads_total{result="failure"} 1"#])?;
        border.requests.reload();
        border.wait_for_samples(&[r#"picket_policy_reloads_total{result="failure"} 2"#])?;
        Ok(border.exchange_traffic()?)
    })??;
    Ok(())
}

#[test]
fn queues_that_are_added_while_running_are_served() -> Result<()> {
    needs!(root, "ethtool");
    let wire = Wire::new(4)?;
    wire.east.netns().exec("ethtool -L eth0 tx 1")?;
    wire.border.exec("ethtool -L eth1 rx 1")?;
    with_daemon(&wire, |border| {
        border.wait_for_samples(&[r#"picket_port_queues{port="eth1"} 1"#])?;
        wire.border.exec("ethtool -L eth1 rx 4")?;
        wire.east.netns().exec("ethtool -L eth0 tx 4")?;
        border.wait_for_samples(&[r#"picket_port_queues{port="eth1"} 4"#, "picket_ready 1"])?;
        Ok(border.exchange_traffic()?)
    })??;
    Ok(())
}

#[test]
fn a_port_with_fewer_transmit_than_receive_queues_works() -> Result<()> {
    needs!(root, "ethtool");
    let wire = Wire::new(4)?;
    wire.border.exec("ethtool -L eth2 tx 1")?;
    with_daemon(&wire, |border| Ok(border.exchange_traffic()?))??;
    Ok(())
}

#[test]
fn a_program_that_is_removed_is_put_back() -> Result<()> {
    needs!(root, "ip");
    let wire = Wire::new(2)?;
    with_daemon(&wire, |border| {
        wire.border.exec("ip link set dev eth1 xdp off")?;
        Ok(border.exchange_traffic()?)
    })??;
    Ok(())
}

#[test]
fn a_port_that_is_removed_ends_the_daemon_and_the_other_link() -> Result<()> {
    needs!(root, "ip");
    let wire = Wire::new(2)?;
    let ending = with_daemon(&wire, |border| {
        wire.border.exec("ip link delete eth1")?;
        wait_for("the daemon to end", || border.daemon.is_finished())
    })?;
    assert!(matches!(ending, Err(Error::PortRemoved { name }) if name == "eth1"));
    assert!(!wire.west.has_carrier()?);
    Ok(())
}
