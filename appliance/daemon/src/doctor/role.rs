//! The checks of an interface that the configuration names: its address, its link, and its bond.

use super::report::Report;
use crate::Error;
use crate::config::Mode;
use crate::ports::advice::{self, quoted};
use crate::ports::{self, Stack};

const CHECK_CABLE: &str = "check the cable, and that the far end is up";

pub fn check(stack: &Stack, mode: Mode, report: &mut Report) -> Result<(), Error> {
    let link = ports::link_of(&stack.interface)?;
    let entry = report.on("port", Some(&stack.interface.name));
    let state = match link.up {
        true => "it has a link",
        false => "it is down, and picket sets it up",
    };
    match (mode, advice::global_address(&stack.interface)?) {
        (Mode::Wire, Some(address)) => entry.advice(
            format!("nothing can reach {address} on a port of a wire"),
            format!("ip address flush dev {}", quoted(&link.name)),
        ),
        (Mode::Routed, None) => entry.advice(
            "it has no global address, which only an unnumbered link does without",
            "give it an address in its link's subnet",
        ),
        _ if link.up && !link.carrier => entry.advice("it has no link", CHECK_CABLE),
        _ if stack.is_nic() => entry.ok(state),
        _ => entry.ok(format!("{stack}; {state}")),
    }
    check_bond(stack, report)
}

fn check_bond(stack: &Stack, report: &mut Report) -> Result<(), Error> {
    let stacking = ports::read_stacking()?;
    let layer = stack.bond.and_then(|index| stacking.get(index));
    let Some((layer, bond)) = layer.and_then(|layer| Some((layer, layer.bond?))) else {
        return Ok(());
    };
    let mut unlinked = Vec::new();
    for nic in &stack.nics {
        if !ports::link_of(nic)?.carrier {
            unlinked.push(&*nic.name);
        }
    }
    let members = stacking.members_of(layer.index);
    let active = members.filter(|member| member.is_distributing);
    let active = Vec::from_iter(active.map(|member| &*member.name));
    let (name, word, mode) = (&layer.name, quoted(&layer.name), bond.mode);
    let entry = report.on("bond", Some(&stack.interface.name));
    if stack.nics.is_empty() {
        entry.advice(
            format!("{name} has no members"),
            format!("add NICs to it; picket binds to them as they join {name}"),
        );
    } else if !layer.up && stack.vlan.is_some() {
        entry.advice(
            format!("{name} is down"),
            format!("ip link set dev {word} up"),
        );
    } else if !bond.is_monitored {
        entry.advice(
            format!("{name} does not watch its members' links, so it cannot fail over"),
            format!("ip link set dev {word} type bond miimon 100"),
        );
    } else if !layer.up {
        entry.ok(format!("{mode}, down"));
    } else if !unlinked.is_empty() {
        entry.advice(format!("no link on {}", unlinked.join(", ")), CHECK_CABLE);
    } else if active.is_empty() || (mode == "802.3ad" && active.len() < stack.nics.len()) {
        entry.advice(
            format!(
                "{mode}, sending by {} of {} members",
                active.len(),
                stack.nics.len()
            ),
            "check that the far end has all of them in one aggregate",
        );
    } else {
        entry.ok(format!("{mode}, sending by {}", active.join(", ")));
    }
    Ok(())
}
