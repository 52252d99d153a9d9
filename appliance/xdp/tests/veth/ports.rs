//! Taking interfaces over and handing them back.

use std::process::Command;

use anyhow::Result;
use picket_lab::{Netns, Wire, needs};
use picket_netdev::{Ethtool, PeerOffloads, XdpMode, peer_offloads};
use picket_xdp::{Detached, Error, Interface, Port, detach};

use crate::{cable, closed};

#[test]
fn detach_restores_what_the_first_of_several_starts_found() -> Result<()> {
    needs!(root);
    cable(2, 1500)?.run(|| {
        let state = || -> Result<_> {
            let link = Port::claim(Interface::find("near")?)?.link()?;
            let features = Ethtool::open()?.active_features("near")?;
            Ok((link.up, link.promiscuous, link.xdp.is_some(), features))
        };
        Ethtool::open()?.set_features("near", &["rx-vlan-stag-hw-parse"], false)?;
        let found = state()?;
        assert_eq!(detach(Interface::find("near")?)?, Detached::NotAttached);

        for _ in 0..3 {
            closed("near")?.hold_down(true)?;
            drop(closed("near")?);
            let (up, promiscuous, attached, features) = state()?;
            assert!(up && promiscuous && attached);
            assert!(
                !features.iter().any(|name| name.contains("vlan")),
                "{features:?}"
            );
        }
        assert_eq!(detach(Interface::find("near")?)?, Detached::HandedBack);
        assert_eq!(state()?, found);
        Ok(())
    })
}

#[test]
fn a_port_that_was_held_down_is_handed_back_up() -> Result<()> {
    needs!(root);
    let wire = Wire::new(1)?;
    wire.border
        .run(|| anyhow::Ok(closed("eth1")?.hold_down(true)?))?;
    assert!(!wire.east.has_carrier()?);
    wire.border.run(|| detach(Interface::find("eth1")?))?;
    assert!(wire.east.has_carrier()?);
    Ok(())
}

#[test]
fn a_port_in_use_can_be_neither_claimed_nor_detached() -> Result<()> {
    needs!(root);
    cable(1, 1500)?.run(|| {
        let mut port = closed("near")?;
        let us = Some(std::process::id() as i32);
        let second = Port::claim(Interface::find("near")?);
        assert!(matches!(second, Err(Error::PortInUse { pid, .. }) if pid == us));
        assert!(matches!(
            detach(Interface::find("near")?),
            Err(Error::PortInUse { .. })
        ));
        let link = port.link()?;
        assert!(port.is_attached(&link));
        Ok(())
    })
}

#[test]
fn a_program_without_pickets_mark_is_left_in_place() -> Result<()> {
    needs!(root, "ip");
    let netns = cable(1, 1500)?;
    netns.run(|| closed("near").map(drop))?;
    let shown = netns.exec("ip link show near")?;
    let mark = shown
        .split_whitespace()
        .find(|word| word.starts_with("picket-"))
        .unwrap();
    netns.exec(&format!("ip link property del dev near altname {mark}"))?;

    netns.run(|| {
        let near = Interface::find("near")?;
        assert!(matches!(
            Port::claim(near.clone()),
            Err(Error::ForeignProgram { .. })
        ));
        assert!(matches!(detach(near), Err(Error::ForeignProgram { .. })));
        anyhow::Ok(())
    })?;
    assert!(netns.exec("ip link show near")?.contains("prog/xdp"));
    Ok(())
}

#[test]
fn a_driver_without_xdp_gets_generic_mode_again_after_a_restart() -> Result<()> {
    needs!(root);
    let netns = Netns::new()?;
    netns.bridge("plain", &[])?;
    netns.run(|| {
        for _ in 0..2 {
            assert_eq!(
                Port::claim(Interface::find("plain")?)?.attach()?,
                XdpMode::Generic
            );
        }
        assert_eq!(detach(Interface::find("plain")?)?, Detached::HandedBack);
        assert_eq!(Port::claim(Interface::find("plain")?)?.link()?.xdp, None);
        Ok(())
    })
}

#[test]
fn a_peers_offloads_are_seen_in_its_own_namespace() -> Result<()> {
    needs!(root, "sleep");
    let wire = Wire::new(1)?;
    let look = || {
        wire.border
            .run(|| anyhow::Ok(peer_offloads(&closed("eth1")?.link()?)))
    };
    assert_eq!(look()?, PeerOffloads::OutOfSight);

    let _process = wire.east.netns().spawn(Command::new("sleep").arg("600"))?;
    assert!(matches!(
        look()?,
        PeerOffloads::Seen {
            checksum: false,
            vlan: false,
            ..
        }
    ));
    wire.east.set_offloads(&["tx-checksum-ip-generic"], true)?;
    assert!(matches!(
        look()?,
        PeerOffloads::Seen { name, checksum: true, vlan: false, namespace: Some(_) } if name == "eth0"
    ));
    Ok(())
}
