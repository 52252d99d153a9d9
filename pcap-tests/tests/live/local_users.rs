//! Nothing that an unprivileged user of the box can hold keeps the border closed.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::Result;
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, picket};
use picket_lab::{Appliance, as_nobody, needs, wait_for};

use crate::operator::Operator;

#[test]
fn picket_restarts_while_a_user_holds_its_port_name_its_folder_and_its_metrics_address()
-> Result<()> {
    needs!(root);
    let mut border = Border::start(&allowing(&["tcp/80"]))?;
    border.daemon.process.kill()?;
    for folder in ["", "run"] {
        fs::set_permissions(border.path(folder), Permissions::from_mode(0o755))?;
    }
    let (name, run) = (
        format!("picket/port/{}", border.wire.east_port.index()),
        border.path("run"),
    );
    let (_name, _folder, metrics) = border.wire.border.run(|| {
        as_nobody(|| {
            let folder = File::open(&run)?;
            folder.lock()?;
            assert!(File::open(run.join("lock")).is_err());
            let name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            Ok((name, folder, TcpListener::bind(Appliance::METRICS)?))
        })
    })?;

    let (netns, config) = (&border.wire.border, border.path("picket.toml"));
    let daemon = Appliance::start_until(netns, picket(), &config, Appliance::has_started)?;
    let _server = border.west.serve(at(WEST, 80))?;
    border.east.connect(EAST, at(WEST, 80))?;
    let problems = || {
        let mut status = border.command("status --json")?;
        status.wait()?;
        anyhow::Ok(status.stdout())
    };
    assert!(problems()?.contains("metrics address"));
    assert!(
        border
            .refusal("detach")?
            .contains("in use by another picket")
    );

    drop(metrics);
    wait_for("the metrics", || daemon.get("/readyz").is_ok())?;
    assert!(!problems()?.contains("metrics address"));
    Ok(())
}

#[test]
fn two_daemons_cannot_share_a_runtime_folder() -> Result<()> {
    needs!(root);
    let first = Border::start(&allowing(&["tcp/80"]))?;
    let second = Testbed::new(&allowing(&["tcp/80"]))?;
    second.edit_config(|text| text.replace("\"run\"", &format!("{:?}", first.path("run"))))?;
    assert!(
        second
            .refusal("run")?
            .contains("another picket is using it")
    );
    // A daemon of an earlier release has no lock file.
    fs::remove_file(first.path("run/lock"))?;
    assert!(
        second
            .refusal("run")?
            .contains("another picket is using it")
    );
    Ok(())
}
