//! Who can hold a port.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::Result;
use picket_lab::{Netns, as_nobody, needs};
use picket_xdp::{BindOptions, Detached, Error, Interface, Port, Umem, UmemSize, bind, detach};

use crate::{cable, closed};

/// Binds the name by which earlier releases lock the interface `near`.
fn bind_abstract_name() -> Result<UnixListener> {
    let name = format!("picket/port/{}", Interface::find("near")?.index);
    Ok(UnixListener::bind_addr(&SocketAddr::from_abstract_name(
        name,
    )?)?)
}

fn expect_in_use(netns: &Netns) -> Result<()> {
    netns.run(|| {
        let near = Interface::find("near")?;
        assert!(matches!(
            Port::claim(near.clone()),
            Err(Error::PortInUse { .. })
        ));
        assert!(matches!(detach(near), Err(Error::PortInUse { .. })));
        Ok(())
    })
}

#[test]
fn an_unprivileged_user_cannot_hold_a_port() -> Result<()> {
    needs!(root, "nft");
    let netns = cable(1, 1500)?;
    let name = netns.run(|| as_nobody(bind_abstract_name))?;
    let claimed = netns.run(|| as_nobody(|| Ok(detach(Interface::find("near")?)?)));
    assert!(claimed.unwrap_err().to_string().contains("CAP_NET_ADMIN"));

    let port = netns.run(|| closed("near"))?;
    // The lock does not depend on the name, and survives a reload of the host's firewall.
    drop(name);
    netns.exec("nft flush ruleset")?;
    expect_in_use(&netns)?;

    drop(port);
    let _name = netns.run(|| as_nobody(bind_abstract_name))?;
    assert_eq!(
        netns.run(|| detach(Interface::find("near")?))?,
        Detached::HandedBack
    );
    Ok(())
}

#[test]
fn a_daemon_of_an_earlier_release_keeps_its_port() -> Result<()> {
    needs!(root);
    let netns = cable(1, 1500)?;
    let as_root = netns.run(bind_abstract_name)?;
    expect_in_use(&netns)?;
    drop(as_root);

    // Under systemd it has a user of its own, and an AF_XDP socket on every queue.
    let _name = netns.run(|| as_nobody(bind_abstract_name))?;
    let umem = Umem::new(UmemSize::new(1, &[], false)?)?;
    let _sockets =
        netns.run(|| bind(&umem, &[Interface::find("near")?], BindOptions::default()))?;
    expect_in_use(&netns)
}

#[test]
fn an_earlier_release_finds_a_claimed_port_locked() -> Result<()> {
    needs!(root);
    cable(1, 1500)?.run(|| {
        let _port = closed("near")?;
        assert!(bind_abstract_name().is_err());
        Ok(())
    })
}
