//! Keeping the kernel from forwarding to or from a routed port, whatever its settings.
//!
//! There are two guards. Both outlive the process, and either is enough between two ports.
//!
//! - A routing rule, just after the one for local addresses, discards what came in by the port.
//! - A traffic control filter drops what leaves by the port if it came in by any interface, be it
//!   routed or bridged. Frames from AF_XDP sockets do not pass through it.
//!
//! Turning `forwarding` off would need a writable `/proc/sys`, and last only until something
//! turned it on.

use std::io;
use std::os::fd::AsRawFd;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use picket_netdev::Netlink;
use picket_netdev::attributes::{encode, encode_text};

use crate::assembler::Register::{R0, R1, R2};
use crate::assembler::{Assembler, Test, Width};
use crate::error::Context;
use crate::{Error, bpf, sys};

const NEEDS: &str = "CAP_NET_ADMIN and CAP_BPF";

const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
/// Tells picket's filter from others of the first priority.
const FILTER_HANDLE: u32 = 0x9732;

/// Adds what is missing of an interface's guards, and says whether anything was.
pub fn raise(netlink: &mut Netlink, index: u32, name: &str) -> Result<bool, Error> {
    let mut was_missing = false;
    for rule in rules(name) {
        match netlink.request_raw(libc::RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, &rule) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other.doing_with(
                NEEDS,
                format!("add a routing rule for {name}, which takes a kernel with CONFIG_IP_MULTIPLE_TABLES and CONFIG_IPV6_MULTIPLE_TABLES"),
            )?,
        }
        was_missing = true;
    }
    if !has_filter(netlink, index) {
        add_filter(netlink, index).doing_with(
            NEEDS,
            format!("add a clsact filter to {name}, which takes the modules sch_ingress and cls_bpf, and no ingress qdisc"),
        )?;
        was_missing = true;
    }
    Ok(was_missing)
}

pub fn lower(netlink: &mut Netlink, index: u32, name: &str) -> Result<(), Error> {
    for rule in rules(name) {
        match netlink.request_raw(libc::RTM_DELRULE, 0, &rule) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.doing_with(NEEDS, format!("remove the routing rule for {name}"))?,
        }
    }
    if has_filter(netlink, index) {
        remove_filter(netlink, index)
            .doing_with(NEEDS, format!("remove the filter from {name}"))?;
    }
    Ok(())
}

/// `ip rule add priority 1 iif NAME blackhole protocol kernel`, for each family that the kernel has.
fn rules(name: &str) -> impl Iterator<Item = Vec<u8>> {
    const BLACKHOLE: u8 = 6;
    const FRA_IIFNAME: u16 = 3;
    const FRA_PRIORITY: u16 = 6;
    const FRA_PROTOCOL: u16 = 21;
    let exists = |family: &i32| {
        let refusal = sys::socket(*family, libc::SOCK_DGRAM).err();
        refusal.and_then(|error| error.raw_os_error()) != Some(libc::EAFNOSUPPORT)
    };
    [libc::AF_INET, libc::AF_INET6]
        .into_iter()
        .filter(exists)
        .map(move |family| {
            [
                // fib_rule_hdr: family, six bytes that select, action, flags
                vec![family as u8, 0, 0, 0, 0, 0, 0, BLACKHOLE, 0, 0, 0, 0],
                encode_text(FRA_IIFNAME, name),
                encode(FRA_PRIORITY, &1_u32.to_ne_bytes()),
                // Network managers remove rules that they did not make, but leave the kernel's.
                encode(FRA_PROTOCOL, &[libc::RTPROT_KERNEL]),
            ]
            .concat()
        })
}

/// A `tcmsg`.
fn header(index: u32, handle: u32, parent: u32, info: u32) -> [u8; 20] {
    let words = [0, index, handle, parent, info].map(u32::to_ne_bytes);
    std::array::from_fn(|at| words[at / 4][at % 4])
}

fn qdisc(index: u32) -> Vec<u8> {
    let header = header(index, CLSACT & 0xffff_0000, CLSACT, 0);
    [&header[..], &encode_text(libc::TCA_KIND, "clsact")].concat()
}

fn filter(index: u32) -> Vec<u8> {
    let priority_and_protocol = 1 << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    let header = header(index, FILTER_HANDLE, EGRESS, priority_and_protocol);
    [&header[..], &encode_text(libc::TCA_KIND, "bpf")].concat()
}

fn has_filter(netlink: &mut Netlink, index: u32) -> bool {
    netlink
        .request_raw(libc::RTM_GETTFILTER, 0, &filter(index))
        .is_ok()
}

fn add_filter(netlink: &mut Netlink, index: u32) -> io::Result<()> {
    const INGRESS_IFINDEX: i16 = 36;
    const NEXT_FILTER: i32 = -1;
    const DROP: i32 = 2;
    const TCA_BPF_FD: u16 = 6;
    const TCA_BPF_NAME: u16 = 7;
    const TCA_BPF_FLAGS: u16 = 8;
    const DIRECT_ACTION: u32 = 1;

    let mut code = Assembler::new();
    code.set(R0, NEXT_FILTER)
        .load(Width::Word, R2, R1, INGRESS_IFINDEX)
        .jump_if(R2, Test::Equals, 0, ())
        .set(R0, DROP)
        .label(())
        .exit();
    let program = bpf::load_classifier(code.finish())?;
    let options = [
        encode(TCA_BPF_FD, &program.as_raw_fd().to_ne_bytes()),
        encode_text(TCA_BPF_NAME, "picket"),
        encode(TCA_BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
    ];
    // This accepts a clsact qdisc that is there already, and refuses an ingress one.
    netlink.request_raw(libc::RTM_NEWQDISC, NLM_F_CREATE, &qdisc(index))?;
    let request = [filter(index), encode(libc::TCA_OPTIONS, &options.concat())];
    netlink.request_raw(libc::RTM_NEWTFILTER, NLM_F_CREATE, &request.concat())
}

/// The qdisc goes too, unless it has someone else's filters.
fn remove_filter(netlink: &mut Netlink, index: u32) -> io::Result<()> {
    netlink.request_raw(libc::RTM_DELTFILTER, 0, &filter(index))?;
    let mut is_used = false;
    for parent in [INGRESS, EGRESS] {
        netlink.dump(libc::RTM_GETTFILTER, header(index, 0, parent, 0), |_, _| {
            is_used = true;
            Ok(())
        })?;
    }
    if is_used {
        return Ok(());
    }
    netlink.request_raw(libc::RTM_DELQDISC, 0, &qdisc(index))
}
