//! Stops the kernel from forwarding to or from a routed port, whatever its settings.
//!
//! There are two guards. Both outlive the process, and either is enough between two ports.
//!
//! - A routing rule, just after the one for local addresses, discards what came in by the port.
//! - A traffic control filter drops what leaves by the port if it came in by any interface, whether
//!   it was routed or bridged. Frames from AF_XDP sockets do not pass through the filter.
//!
//! Turning `forwarding` off would need a writable `/proc/sys`, and last only until something
//! turned it on.

use std::io;
use std::os::fd::AsRawFd;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcHeader, TcMessage,
    TcOption,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use picket_netdev::Netlink;

use crate::assembler::Register::{R0, R1, R2};
use crate::assembler::{Assembler, Condition, Width};
use crate::error::Context;
use crate::{Error, bpf, sys};

const NEEDS: &str = "CAP_NET_ADMIN and CAP_BPF";

/// Distinguishes picket's filter from others of the same priority.
const FILTER_HANDLE: u32 = 0x9732;
const FILTER_PRIORITY: u32 = 1;

/// Adds whichever of an interface's guards are missing, and returns whether any was.
pub fn install(netlink: &mut Netlink, index: u32, name: &str) -> Result<bool, Error> {
    let mut was_missing = false;
    for rule in rules(name) {
        match netlink.request(Message::NewRule(rule), NLM_F_CREATE | NLM_F_EXCL) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other.doing_with(
                NEEDS,
                format!("add a routing rule for {name}, which needs a kernel with CONFIG_IP_MULTIPLE_TABLES and CONFIG_IPV6_MULTIPLE_TABLES"),
            )?,
        };
        was_missing = true;
    }
    if !has_filter(netlink, index) {
        add_filter(netlink, index).doing_with(
            NEEDS,
            format!("add a clsact filter to {name}, which needs the modules sch_ingress and cls_bpf, and no ingress qdisc"),
        )?;
        was_missing = true;
    }
    Ok(was_missing)
}

pub fn remove(netlink: &mut Netlink, index: u32, name: &str) -> Result<(), Error> {
    remove_rules(netlink, name)?;
    if has_filter(netlink, index) {
        remove_filter(netlink, index)
            .doing_with(NEEDS, format!("remove the filter from {name}"))?;
    }
    Ok(())
}

/// The rules go by the interface's name, and so outlast the interface.
pub fn remove_rules(netlink: &mut Netlink, name: &str) -> Result<(), Error> {
    for rule in rules(name) {
        match netlink.request(Message::DelRule(rule), 0).map(drop) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.doing_with(NEEDS, format!("remove the routing rule for {name}"))?,
        }
    }
    Ok(())
}

/// `ip rule add priority 1 iif NAME blackhole protocol kernel`, for each family that the kernel has.
fn rules(name: &str) -> impl Iterator<Item = RuleMessage> {
    let exists = |family: &AddressFamily| {
        let error = sys::socket(u8::from(*family).into(), libc::SOCK_DGRAM).err();
        error.and_then(|error| error.raw_os_error()) != Some(libc::EAFNOSUPPORT)
    };
    let families = [AddressFamily::Inet, AddressFamily::Inet6];
    families.into_iter().filter(exists).map(move |family| {
        let mut rule = RuleMessage::default();
        rule.header.family = family;
        rule.header.action = RuleAction::Blackhole;
        rule.attributes = vec![
            RuleAttribute::Iifname(name.into()),
            RuleAttribute::Priority(1),
            // Network managers remove rules that they did not make, but leave the kernel's.
            RuleAttribute::Protocol(RouteProtocol::Kernel),
        ];
        rule
    })
}

/// The handle of the clsact qdisc (`minor` is 0), or of its ingress or egress hook.
fn clsact(minor: u16) -> TcHandle {
    TcHandle {
        minor,
        ..TcHandle::CLSACT
    }
}

fn header(index: u32, parent: TcHandle) -> TcHeader {
    TcHeader {
        index: index.cast_signed(),
        parent,
        ..TcHeader::default()
    }
}

fn qdisc(index: u32) -> TcMessage {
    let header = TcHeader {
        handle: clsact(0),
        ..header(index, TcHandle::CLSACT)
    };
    TcMessage::from_parts(header, vec![TcAttribute::Kind("clsact".into())])
}

fn filter(index: u32) -> TcMessage {
    let header = TcHeader {
        handle: FILTER_HANDLE.into(),
        info: FILTER_PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be()),
        ..header(index, clsact(TcHandle::MIN_EGRESS))
    };
    TcMessage::from_parts(header, vec![TcAttribute::Kind(TcFilterBpf::KIND.into())])
}

fn has_filter(netlink: &mut Netlink, index: u32) -> bool {
    let request = Message::GetTrafficFilter(filter(index));
    netlink.count_replies(request, 0).is_ok()
}

fn add_filter(netlink: &mut Netlink, index: u32) -> io::Result<()> {
    const INGRESS_IFINDEX: i16 = 36;
    const NEXT_FILTER: i32 = -1;
    const DROP: i32 = 2;

    let mut code = Assembler::new();
    code.set(R0, NEXT_FILTER)
        .load(Width::Word, R2, R1, INGRESS_IFINDEX)
        .jump_if(R2, Condition::Equal, 0, ())
        .set(R0, DROP)
        .label(())
        .exit();
    let program = bpf::load_classifier(code.finish())?;
    let options = [
        TcFilterBpfOption::ProgFd(program.as_raw_fd().cast_unsigned()),
        TcFilterBpfOption::ProgName("picket".into()),
        TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
    ];
    let mut filter = filter(index);
    let options = TcAttribute::Options(options.map(TcOption::Bpf).into());
    filter.attributes.push(options);
    // This accepts a clsact qdisc that is there already, and refuses an ingress one.
    netlink.request(Message::NewQueueDiscipline(qdisc(index)), NLM_F_CREATE)?;
    netlink.request(Message::NewTrafficFilter(filter), NLM_F_CREATE)?;
    Ok(())
}

/// Removes the qdisc too, unless it has someone else's filters.
fn remove_filter(netlink: &mut Netlink, index: u32) -> io::Result<()> {
    netlink.request(Message::DelTrafficFilter(filter(index)), 0)?;
    for hook in [TcHandle::MIN_INGRESS, TcHandle::MIN_EGRESS] {
        let all = TcMessage::from_parts(header(index, clsact(hook)), Vec::new());
        if netlink.count_replies(Message::GetTrafficFilter(all), NLM_F_DUMP)? > 0 {
            return Ok(());
        }
    }
    netlink.request(Message::DelQueueDiscipline(qdisc(index)), 0)?;
    Ok(())
}
