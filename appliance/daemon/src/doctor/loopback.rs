//! `picket doctor --loopback`: proves two ports that are joined by a cable, in the mode that
//! `picket run` would choose for them.

use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use picket_netdev::Netlink;
use picket_xdp::{Interface, Port, Umem, attached_mode};

use super::cable::{Cable, Sweep};
use super::report::Report;
use crate::config::XdpSettings;
use crate::ports::{self, Demand, Plan};
use crate::{Config, Error};

/// Copper links at 10 Gb/s take many seconds to negotiate.
const LINK_LIMIT: Duration = Duration::from_secs(20);
const CHECK_CABLE: &str = "join the two ports with one cable, with no switch between them";

/// Takes `[xdp]` and `spin` from the configuration, if there is one. A port that did not have
/// picket's program before is handed back afterwards.
pub fn test_loopback(names: [&str; 2], config: Option<&Config>) -> Result<Report, Error> {
    let mut borrowed = Vec::new();
    let mut netlink = Netlink::open().map_err(Error::system("open a netlink socket"))?;
    for interface in ports::find_pair(names)? {
        // This may be the interface that the user is logged in by.
        if let Some(address) = ports::advice::global_address(&interface)? {
            return Err(Error::LoopbackAddress {
                name: interface.name,
                address,
            });
        }
        let link = netlink
            .link(interface.index)
            .map_err(Error::system("read the port's settings"))?
            .unwrap_or_default();
        if link.is_member {
            return Err(Error::LoopbackMember { name: link.name });
        }
        if attached_mode(&link)?.is_none() {
            borrowed.push(interface);
        }
    }

    // The test's time is bounded, and an interrupt must not leave the ports closed.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    let mask = signals
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)
        .map_err(Error::system("block signals"))?;
    let xdp = config.map(|config| config.xdp).unwrap_or_default();
    let report = run(names, xdp, config.is_some_and(|config| config.workers.spin));
    let detached: Vec<_> = borrowed.into_iter().map(picket_xdp::detach).collect();
    mask.thread_set_mask()
        .map_err(Error::system("unblock signals"))?;
    let report = report?;
    detached
        .into_iter()
        .try_for_each(|result| result.map(drop))?;
    Ok(report)
}

fn run(names: [&str; 2], xdp: XdpSettings, spin: bool) -> Result<Report, Error> {
    let (interfaces, plan, umem, mut ports, modes) = loop {
        let interfaces = ports::find_pair(names)?;
        let plan = Plan::new(
            xdp,
            Demand {
                workers: 1,
                held: 0,
            },
            &interfaces,
        )?;
        plan.wait_for_memory(|| ports::available_memory("MemAvailable"))?;
        let umem = Umem::new(plan.umem)?;
        let claimed = interfaces.iter().cloned().map(picket_xdp::Port::claim);
        let mut ports = claimed.collect::<Result<Vec<_>, _>>()?;
        let modes = ports::attach(&mut ports)?;
        if !ports::queues_changed(&mut ports) {
            break (interfaces, plan, umem, ports, modes);
        }
    };
    let bound = picket_xdp::bind(&umem, &interfaces, plan.bind_options(&modes, spin))?;
    let mut report = Report::default();
    for (
        Interface {
            name,
            driver_name,
            mtu,
            queues,
            ..
        },
        mode,
    ) in interfaces.iter().zip(modes)
    {
        report.on("mode", Some(name)).ok(format!(
            "{driver_name}, {mode} XDP, {}, MTU {mtu}, queues: {}",
            bound.describe(),
            queues.receive
        ));
    }
    let mut cable = Cable::new(&umem, bound.sockets, &ports)?;
    if let Some(name) = wait_for_links(&mut ports)? {
        report
            .on("link", Some(&name))
            .fault("it has no link", CHECK_CABLE);
        return Ok(report);
    }
    for from in 0..2 {
        test_direction(&mut cable, from, &interfaces, bound.zero_copy, &mut report);
    }
    Ok(report)
}

/// Returns the name of a port that has no link after the time limit.
fn wait_for_links(ports: &mut [Port]) -> Result<Option<String>, Error> {
    let deadline = Instant::now() + LINK_LIMIT;
    for port in ports {
        while !port.link()?.carrier {
            if Instant::now() > deadline {
                return Ok(Some(port.interface().name.clone()));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(None)
}

fn test_direction(
    cable: &mut Cable<'_>,
    from: usize,
    interfaces: &[Interface],
    is_zero_copy: bool,
    report: &mut Report,
) {
    let (sender, to) = (&interfaces[from], &interfaces[1 - from].name);
    let entry = report.on("frames", Some(&sender.name));
    if !cable.carries_anything(from) {
        return entry.fault(format!("none reaches {to}"), CHECK_CABLE);
    }
    let fix = if is_zero_copy {
        "check the cable; if it is good, set `zero_copy = false` under [xdp] and test again"
    } else {
        "check the cable; if it is good, do not use this card or this MTU"
    };
    let longest = sender.mtu as usize + 14;
    let Sweep {
        sent,
        lost,
        corrupted,
    } = cable.sweep(from, longest);
    if !lost.is_empty() || !corrupted.is_empty() {
        let (lost, corrupted) = (count_and_range(&lost), count_and_range(&corrupted));
        return entry.fault(
            format!("of {sent} to {to}, lost: {lost}, corrupted: {corrupted}"),
            fix,
        );
    }
    entry.ok(format!(
        "all {sent} reach {to} unchanged: every size from 60 to {longest} bytes, and VLAN tags"
    ));
    let (short, long) = (cable.rate(from, 60), cable.rate(from, longest));
    let entry = report.on("rate", Some(&sender.name));
    if !cable.carries_anything(from) {
        return entry.fault(format!("frames stopped reaching {to} under load"), fix);
    }
    entry.ok(format!(
        "{short:.0} frames a second of 60 bytes, and {:.2} Gb/s of {longest} bytes, with one core \
         for both ends",
        long * longest as f64 * 8e-9
    ));
}

fn count_and_range(lengths: &[usize]) -> String {
    match lengths.iter().min().zip(lengths.iter().max()) {
        Some((shortest, longest)) => format!("{} of {shortest} to {longest} bytes", lengths.len()),
        None => "0".into(),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use picket_lab::{PacketSocket, WAIT_LIMIT, Wire, needs};

    use super::*;

    const PORTS: [&str; 2] = ["eth1", "eth2"];

    #[test]
    fn a_member_of_a_bridge_is_refused() -> Result<()> {
        needs!(root, "ip");
        let wire = Wire::new(1)?;
        wire.border.exec("ip link add br0 type bridge")?;
        wire.border.exec("ip link set eth2 master br0")?;
        let result = wire.border.run(|| test_loopback(PORTS, None));
        assert!(matches!(result, Err(Error::LoopbackMember { name }) if name == "eth2"));
        Ok(())
    }

    #[test]
    fn a_port_that_stops_after_the_sweep_is_a_fault() -> Result<()> {
        needs!(root);
        let wire = Wire::new(1)?;
        let (from, to) = (PacketSocket::on(&wire.east)?, PacketSocket::on(&wire.west)?);
        // The sweep ends with two tagged frames, which must keep their tags to count as intact.
        let cable = || {
            let mut tagged: Option<u16> = None;
            while let Ok(Some(mut frame)) = from.receive(WAIT_LIMIT) {
                if let Some(count) = &mut tagged {
                    frame.splice(12..12, [0x81, 0, 0, 100]);
                    *count += 1;
                } else if frame.len() == 1514 {
                    tagged = Some(0);
                }
                if to.send(&frame).is_err() || tagged == Some(2) {
                    break;
                }
            }
        };
        let report = thread::scope(|scope| {
            scope.spawn(cable);
            wire.border.run(|| test_loopback(PORTS, None))
        })?;
        let report = report.to_string();
        assert!(report.contains("frames stopped reaching eth2"), "{report}");
        Ok(())
    }
}
