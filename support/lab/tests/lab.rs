use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::{fs, thread};

use anyhow::Result;
use picket_lab::{Need, Netns, WAIT_LIMIT, Wire, needs, wait_for};

#[test]
fn hosts_meet_over_a_bridged_wire_in_both_families() -> Result<()> {
    needs!(root);
    let wire = Wire::new(4)?;
    wire.border
        .bridge("br0", &[&wire.east_port, &wire.west_port])?;
    for (east, west, anywhere, server) in [
        ("10.1.0.1/24", "10.2.0.1/24", "0.0.0.0/0", "10.2.0.1:80"),
        ("fd01::1/64", "fd02::1/64", "::/0", "[fd02::1]:80"),
    ] {
        for (host, address) in [(&wire.east, east), (&wire.west, west)] {
            host.add_address(address)?;
            host.add_route(anywhere, None)?;
        }
        let server = server.parse()?;
        let listener = wire.west.netns().run(|| TcpListener::bind(server))?;
        let client = wire
            .east
            .netns()
            .run(|| TcpStream::connect_timeout(&server, WAIT_LIMIT))?;
        assert_eq!(listener.accept()?.1, client.local_addr()?);
    }
    Ok(())
}

#[test]
fn a_child_sees_the_namespace_in_sysfs() -> Result<()> {
    needs!(root);
    let wire = Wire::new(4)?;
    wire.set_mtu(9000)?;
    assert_eq!(wire.border.exec("ls /sys/class/net")?, "eth1\neth2\nlo\n");
    assert_eq!(wire.border.exec("cat /sys/class/net/eth1/mtu")?, "9000\n");
    assert!(
        wire.border
            .exec("ls /sys/class/net/eth1/queues")?
            .contains("rx-3")
    );
    Ok(())
}

#[test]
fn a_child_outlives_the_thread_that_started_it_but_not_its_handle() -> Result<()> {
    needs!(root);
    let netns = Netns::new()?;
    let start = move || netns.spawn(Command::new("sleep").arg("600"));
    let mut child = thread::spawn(start)
        .join()
        .expect("spawning does not panic")?;
    let entry = format!("/proc/{}", child.id());
    wait_for("the child to sleep", || {
        fs::read_to_string(format!("{entry}/stat")).is_ok_and(|stat| stat.contains("(sleep) S"))
    })?;
    assert_eq!(child.status(), None);
    drop(child);
    assert!(!fs::exists(entry)?);
    Ok(())
}

#[test]
fn a_missing_program_is_named() {
    let why = Need::Program("no-such-program").check().unwrap_err();
    assert_eq!(why.to_string(), "no-such-program is not installed");
}
