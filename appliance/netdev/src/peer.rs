//! The offloads of a veth's peer.
//!
//! A veth has no hardware, so work that the peer offloads is never done. Its frames then reach
//! AF_XDP with unfinished checksums and without their VLAN tags.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread;

use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use nix::sched::{CloneFlags, setns};

use crate::{Ethtool, Link, Netlink};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerOffloads {
    NotAVeth,
    /// The peer is in a namespace that this process cannot find or enter.
    OutOfSight,
    Seen {
        name: String,
        /// A path to the peer's network namespace, if that is another.
        namespace: Option<PathBuf>,
        checksum: bool,
        vlan: bool,
    },
}

pub fn peer_offloads(link: &Link) -> PeerOffloads {
    let Some(index) = link.peer_index.filter(|_| link.is_veth()) else {
        return PeerOffloads::NotAVeth;
    };
    let seen = match link.peer_namespace {
        None => inspect(index, None),
        Some(id) => find_namespace(id).and_then(|(path, file)| {
            // A separate thread enters the namespace, since it may not be allowed to return.
            let visitor = thread::spawn(move || {
                setns(file, CloneFlags::CLONE_NEWNET).ok()?;
                inspect(index, Some(path))
            });
            visitor.join().ok()?
        }),
    };
    seen.unwrap_or(PeerOffloads::OutOfSight)
}

fn inspect(index: u32, namespace: Option<PathBuf>) -> Option<PeerOffloads> {
    let name = Netlink::open().ok()?.link(index).ok()??.name;
    let active = Ethtool::open().ok()?.active_features(&name).ok()?;
    let any = |prefix| active.iter().any(|feature| feature.starts_with(prefix));
    Some(PeerOffloads::Seen {
        checksum: any("tx-checksum-"),
        vlan: any("tx-vlan-"),
        name,
        namespace,
    })
}

/// Finds the namespace with this id among the named namespaces and those of processes.
fn find_namespace(id: i32) -> Option<(PathBuf, File)> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries("/run/netns").map(|entry| entry.path());
    let of_processes = entries("/proc").map(|entry| entry.path().join("ns/net"));
    let mut netlink = Netlink::open().ok()?;
    let mut tried = HashSet::new();
    named.chain(of_processes).find_map(|path| {
        let file = File::open(&path).ok()?;
        let is_new = tried.insert(file.metadata().ok()?.ino());
        (is_new && has_id(&mut netlink, &file, id)).then_some((path, file))
    })
}

fn has_id(netlink: &mut Netlink, namespace: &File, id: i32) -> bool {
    let mut question = NsidMessage::default();
    question
        .attributes
        .push(NsidAttribute::Fd(namespace.as_raw_fd() as u32));
    let replies = netlink
        .request(Message::GetNsId(question), 0)
        .unwrap_or_default();
    replies.iter().any(|reply| {
        matches!(reply, Message::NewNsId(answer) if answer.attributes.contains(&NsidAttribute::Id(id)))
    })
}
