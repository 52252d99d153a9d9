//! Taking an interface over, and handing it back.
//!
//! From [`Port::attach`] until [`detach`] the interface always has one of picket's XDP programs,
//! through crashes and restarts. Dropping a [`Port`] only releases its lock.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use netlink_packet_route::link::LinkFlags;
use picket_netdev::nftables::Nftables;
use picket_netdev::{Ethtool, Link, Netlink, VlanTag, XdpMode};

use crate::error::Context;
use crate::host_filter::{self, DROP_PROTOCOLS, HostService};
use crate::lock::USE_NFTABLES;
use crate::locked::{Bypass, Locked, NET_ADMIN, marks, recorded_changes};
use crate::mark::{Changes, Mark, OFFLOADS};
use crate::program::Program;
use crate::umem::xdp_socket;
use crate::vlans::Vlans;
use crate::{Error, Interface, OwnAddresses, Probe, Socket, Support, check_mtu, guard};

const BPF: &str = "CAP_BPF and CAP_NET_ADMIN";
const LOAD_PROGRAM: &str = "load an XDP program (Linux 6.1 or later is required)";

/// A NIC that no other picket can take.
pub struct Port {
    locked: Locked,
    program: Program,
}

/// What [`detach`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detached {
    HandedBack,
    NotAttached,
}

impl Port {
    /// Reserves the interface for a wire and loads a program for it. It changes nothing.
    pub fn claim(interface: Interface) -> Result<Self, Error> {
        Self::claim_with(Program::for_wire(interface.queues.receive), interface)
    }

    /// As [`Port::claim`], for a NIC that carries routed ports: `ports` has each one's tag, or `None`
    /// for the NIC's untagged traffic. If that is a port, the NIC passes to the host only what a
    /// router needs, and `services`. A bond's members need this filter too, since the kernel
    /// delivers some frames on the member and not on the bond.
    pub fn claim_routed(
        interface: Interface,
        ports: &[Option<VlanTag>],
        services: Vec<HostService>,
    ) -> Result<Self, Error> {
        let program = Program::for_router(interface.queues.receive, ports);
        let mut port = Self::claim_with(program, interface)?;
        if ports.contains(&None) {
            port.locked.plan_guards(services)?;
        }
        Ok(port)
    }

    fn claim_with(program: io::Result<Program>, interface: Interface) -> Result<Self, Error> {
        check_mtu(&interface.name, interface.mtu)?;
        let program = program.doing_with(BPF, LOAD_PROGRAM)?;
        let mut locked = Locked::new(interface)?;
        attached_mode(&locked.link()?)?;
        Ok(Self { locked, program })
    }

    pub fn interface(&self) -> &Interface {
        &self.locked.interface
    }

    pub fn link(&mut self) -> Result<Link, Error> {
        self.locked.link()
    }

    /// The destinations that a routed port passes to the host.
    pub fn own_addresses(&self) -> Option<&Arc<OwnAddresses>> {
        self.program.own_addresses.as_ref()
    }

    /// Installs or updates the host filter and the guards of a routed port. Returns whether any of
    /// them was missing.
    pub fn keep_guarded(&mut self, link: &Link) -> Result<bool, Error> {
        let was_missing = self.locked.keep_guarded(link)?;
        self.locked.keep_bypass(link).map(|()| was_missing)
    }

    /// Says what the port is to do while no socket takes its traffic. Nothing changes until
    /// [`Port::attach`] or [`Port::apply_bypass`]. A NIC that only carries VLANs needs no bypass.
    pub fn plan_bypass(&mut self, bypass: Option<Bypass>) {
        let needs_none = self.program.own_addresses.is_some() && !self.locked.has_guards();
        self.locked.bypass = bypass.filter(|_| !needs_none);
    }

    /// Makes an attached port fail open or closed, as planned. Its sockets lose no frame.
    pub fn apply_bypass(&mut self) -> Result<(), Error> {
        if self.program.own_addresses.is_some() {
            return self.locked.apply_routed_bypass();
        }
        self.prepare_bypass()?;
        let link = self.locked.link()?;
        if !self.is_attached(&link) {
            let (attached, changes) = (attached_mode(&link)?, recorded_changes(&link));
            self.locked.add_mark(&link, self.mark(changes))?;
            self.attach_program(attached)?;
            self.record(changes)?;
        }
        self.locked.remove_unplanned_bypass()
    }

    /// Installs any planned bypass, and loads the program that goes with the plan.
    fn prepare_bypass(&mut self) -> Result<(), Error> {
        self.locked.open_bypass()?;
        let is_passing = matches!(self.locked.bypass, Some(Bypass::Wire { .. }));
        (self.program.set_passing(is_passing)).doing_with(BPF, LOAD_PROGRAM)
    }

    /// The packets for the host that a routed port has dropped, for each of [`DROP_PROTOCOLS`].
    pub fn host_drops(&mut self) -> Option<[u64; DROP_PROTOCOLS.len()]> {
        self.locked.host_drops()
    }

    /// In routed mode, passes to the host the frames of those of `vlans` that are not ports.
    pub fn pass_to_host(&mut self, vlans: impl Iterator<Item = VlanTag>) -> Result<(), Error> {
        let Some(map) = &mut self.program.vlans else {
            return Ok(());
        };
        let name = &self.locked.interface.name;
        (map.pass_to_host(vlans)).doing(format!("update the VLANs of {name}"))
    }

    /// Fails if the NIC removes the tags of a VLAN that is a port.
    pub fn check_tags(&self, link: &Link) -> Result<(), Error> {
        let tags = self.program.vlans.iter().flat_map(Vlans::port_tags);
        check_stripping(&link.name, tags, Ethtool::active_features)
    }

    /// Whether `link` shows this port's program in place.
    pub fn is_attached(&self, link: &Link) -> bool {
        link.xdp.is_some_and(|xdp| xdp.program == self.program.id)
    }

    /// Attaches the program, after which a frame crosses the port only by a socket or a planned
    /// bypass. Only then is the interface set up. A routed port gets its guards before its program.
    pub fn attach(&mut self) -> Result<XdpMode, Error> {
        self.attach_and_hold(false)
    }

    /// As [`Port::attach`], but leaves the interface [held down](Port::hold_down).
    pub fn attach_held_down(&mut self) -> Result<XdpMode, Error> {
        self.attach_and_hold(true)
    }

    fn attach_and_hold(&mut self, is_held: bool) -> Result<XdpMode, Error> {
        let attached = attached_mode(&self.locked.link()?)?;
        self.prepare_bypass()?;
        let link = self.locked.link()?;
        let offloads = active_offloads(&link)?;

        let mut changes = recorded_changes(&link).with(Changes::of_offloads(&offloads), true);
        let is_routed = self.program.own_addresses.is_some();
        if self.locked.has_guards() {
            changes = changes.with(Changes::GUARDED, true);
        }
        if !is_routed && !link.promiscuous {
            changes = changes.with(Changes::PROMISCUOUS, true);
        }
        let link_down_flag = self.link_down_flag_to_set(&link).filter(|_| !is_routed);
        if link_down_flag.is_some() {
            changes = changes.with(Changes::LINK_DOWN_FLAG, true);
        }
        if !link.up && !changes.has(Changes::HELD_DOWN) {
            changes = changes.with(Changes::RAISED, true);
        }
        if is_held {
            changes = changes.with(Changes::HELD_DOWN, true);
        }
        self.locked.add_mark(&link, self.mark(changes))?;

        self.locked.keep_guarded(&link)?;
        // Several drivers refuse a native program while they merge frames.
        turn_off(&link, &offloads)?;
        if attached.is_none() && !link.up && self.interface().driver.needs_link_up_first {
            self.cycle_link()?;
        }
        let mode = self.attach_program(attached)?;
        if let Some(flag) = link_down_flag {
            set_link_down_flag(&link, flag, true);
        }
        if !self.locked.has_guards() {
            self.locked.unguard(&link)?;
            changes = changes.with(Changes::GUARDED, false);
        }
        if !is_routed {
            self.locked.set_flag(LinkFlags::Promisc, true)?;
        } else if changes.has(Changes::PROMISCUOUS) {
            self.locked.set_flag(LinkFlags::Promisc, false)?;
            changes = changes.with(Changes::PROMISCUOUS, false);
        }
        self.locked.set_flag(LinkFlags::Up, !is_held)?;
        self.record(changes.with(Changes::HELD_DOWN, is_held))?;
        self.locked.remove_unplanned_bypass()?;
        self.check_tags(&link)?;
        Ok(mode)
    }

    /// Starts handing the frames of `socket`'s queue to it.
    pub fn deliver_to(&self, socket: &Socket<'_>) -> Result<(), Error> {
        self.deliver(socket.queue(), &socket.probe())
    }

    /// As [`Port::deliver_to`], for a socket that another thread has.
    pub fn deliver(&self, queue: u32, socket: &Probe) -> Result<(), Error> {
        let name = &self.interface().name;
        let socket = socket
            .fd
            .upgrade()
            .ok_or(io::ErrorKind::NotConnected.into());
        (socket.and_then(|socket| self.program.deliver(queue, socket.as_fd())))
            .doing(format!("direct queue {queue} of {name} to its socket"))
    }

    /// Treats every queue as if its socket were closed.
    pub fn stop_delivering(&self) {
        for queue in 0..self.interface().queues.receive {
            // This fails only if the queue has no socket.
            let _ = self.program.stop_delivering(queue);
        }
    }

    /// Sets the interface down, so that its neighbour sees the link fail, or up again.
    pub fn hold_down(&mut self, held: bool) -> Result<(), Error> {
        let changes = recorded_changes(&self.locked.link()?);
        if held {
            self.record(changes.with(Changes::HELD_DOWN, true))?;
            self.locked.set_flag(LinkFlags::Up, false)
        } else {
            self.locked.set_flag(LinkFlags::Up, true)?;
            self.record(changes.with(Changes::HELD_DOWN, false))
        }
    }

    /// The driver's flag for passing a lost link on, if it has one and that is off.
    fn link_down_flag_to_set(&self, link: &Link) -> Option<&'static str> {
        let flag = self.interface().driver.link_down_flag?;
        let is_on = Ethtool::open().and_then(|ethtool| ethtool.private_flag(&link.name, flag));
        matches!(is_on, Ok(Some(false))).then_some(flag)
    }

    /// Sets a link that is down up and down again. The program is attached in generic mode for that
    /// moment, so the port is never open.
    fn cycle_link(&mut self) -> Result<(), Error> {
        self.attach_program(Some(XdpMode::Generic))?;
        self.locked.set_flag(LinkFlags::Up, true)?;
        self.locked.set_flag(LinkFlags::Up, false)?;
        self.locked.remove_program(XdpMode::Generic)
    }

    fn attach_program(&mut self, attached: Option<XdpMode>) -> Result<XdpMode, Error> {
        let Locked {
            netlink, interface, ..
        } = &mut self.locked;
        let (name, program) = (&interface.name, self.program.as_raw_fd());
        let mut attach = |mode, replace| {
            netlink
                .attach_xdp(interface.index, program, mode, replace)
                .map(|()| mode)
        };
        match attached {
            // Changing the mode would take two steps, with the port open between them.
            Some(mode) => attach(mode, true),
            None if interface.driver.native_xdp == Support::No => attach(XdpMode::Generic, false),
            None => attach(XdpMode::Native, false).or_else(|refusal| {
                let mode = attach(XdpMode::Generic, false)?;
                log::warn!(
                    "{name}: the driver refused native XDP ({refusal}); generic XDP is slower, and \
                     `picket doctor` says what the driver needs"
                );
                Ok::<_, io::Error>(mode)
            }),
        }
        .doing_with(NET_ADMIN, format!("attach an XDP program to {name}"))
    }

    fn mark(&self, changes: Changes) -> Mark {
        Mark {
            index: self.interface().index,
            program: self.program.id,
            changes,
        }
    }

    /// Leaves one mark on the interface, for the program that is now attached.
    fn record(&mut self, changes: Changes) -> Result<(), Error> {
        self.locked.record(self.mark(changes))
    }
}

/// Checks that this process can use AF_XDP, load picket's program, and for routed mode use
/// nftables. It changes nothing.
pub fn try_kernel(is_routed: bool) -> Result<(), Error> {
    xdp_socket()?;
    let program = if is_routed {
        let mut nftables = Nftables::open().doing(USE_NFTABLES)?;
        host_filter::check_kernel(&mut nftables, "a routed port")?;
        Program::for_router(1, &[None])
    } else {
        Program::for_wire(1)
    };
    program.map(drop).doing_with(BPF, LOAD_PROGRAM)
}

/// Removes picket's program from an interface and undoes picket's settings. It refuses while a
/// daemon has the port, and changes nothing on an interface that carries another's program.
pub fn detach(interface: Interface) -> Result<Detached, Error> {
    let mut locked = Locked::new(interface)?;
    let link = locked.link()?;
    let attached = attached_mode(&link)?;
    if !is_marked(&link) {
        // A table can outlast the mark, as when the interface was removed and made again.
        locked.unguard(&link)?;
        return Ok(Detached::NotAttached);
    }
    let (changes, name) = (recorded_changes(&link), &link.name);
    if changes.has(Changes::PROMISCUOUS) {
        locked.set_flag(LinkFlags::Promisc, false)?;
    }
    if changes.has(Changes::RAISED) {
        locked.set_flag(LinkFlags::Up, false)?;
    } else if changes.has(Changes::HELD_DOWN) {
        locked.set_flag(LinkFlags::Up, true)?;
    }
    if let Some(mode) = attached {
        locked.remove_program(mode)?;
    }
    let offloads = Changes::offloads().filter(|(_, change)| changes.has(*change));
    let offloads: Vec<_> = offloads.map(|(name, _)| name).collect();
    Ethtool::open()
        .and_then(|ethtool| ethtool.set_features(name, &offloads, true))
        .doing_with(NET_ADMIN, format!("restore the offloads of {name}"))?;
    if let Some(flag) = locked.interface.driver.link_down_flag
        && changes.has(Changes::LINK_DOWN_FLAG)
    {
        set_link_down_flag(&link, flag, false);
    }
    locked.remove_unplanned_bypass()?;
    locked.unguard(&link)?;
    let link = locked.link()?;
    locked.remove_marks(&link, None)?;
    Ok(Detached::HandedBack)
}

/// Whether `name` has been a routed port since the host started, and has not been detached. The
/// interface need not exist.
pub fn was_routed_port(name: &str) -> bool {
    Nftables::open().is_ok_and(|mut nftables| host_filter::exists(&mut nftables, name))
}

/// Removes what is left of a routed port whose interface is gone.
pub fn detach_missing(name: &str) -> Result<(), Error> {
    guard::remove_rules(&mut Netlink::open().doing("open a netlink socket")?, name)?;
    host_filter::remove(&mut Nftables::open().doing(USE_NFTABLES)?, name)
}

/// Whether picket has taken the interface, and has not handed it back.
pub fn is_marked(link: &Link) -> bool {
    marks(link).next().is_some()
}

/// Sets a port down, as [`Port::hold_down`] does, and returns whether it did. It leaves a port that
/// is not picket's alone, and refuses while a daemon has the port.
pub fn withdraw(interface: Interface) -> Result<bool, Error> {
    let mut locked = Locked::new(interface)?;
    let link = locked.link()?;
    let Some(mut mark) = marks(&link).next().filter(|_| link.up) else {
        return Ok(false);
    };
    mark.changes = mark.changes.with(Changes::HELD_DOWN, true);
    locked.add_mark(&link, mark)?;
    locked.set_flag(LinkFlags::Up, false)?;
    Ok(true)
}

/// The mode of picket's program on the link, if it is attached. Another tool's program is an error.
pub fn attached_mode(link: &Link) -> Result<Option<XdpMode>, Error> {
    match link.xdp {
        Some(xdp) if !marks(link).any(|mark| mark.program == xdp.program) => {
            Err(Error::ForeignProgram {
                name: link.name.clone(),
                id: xdp.program,
                keyword: xdp.mode.keyword(),
            })
        }
        xdp => Ok(xdp.map(|xdp| xdp.mode)),
    }
}

/// Those of the offloads that picket turns off which are on now.
pub fn active_offloads(link: &Link) -> Result<Vec<&'static str>, Error> {
    let active = Ethtool::open()
        .and_then(|ethtool| ethtool.active_features(&link.name))
        .doing(format!("read the offloads of {}", link.name))?;
    let is_active = |offload: &&str| active.iter().any(|name| name == offload);
    Ok(OFFLOADS.into_iter().filter(is_active).collect())
}

/// The offloads that are on and can lose received frames. A VLAN filter cannot: drivers bypass it on
/// a wire's promiscuous ports, and in routed mode it admits every VLAN that has an interface.
pub fn harmful_offloads(link: &Link) -> Result<Vec<&'static str>, Error> {
    let mut active = active_offloads(link)?;
    active.retain(|offload| offload.starts_with("rx-") && !offload.ends_with("-filter"));
    Ok(active)
}

/// Fails if the NIC would remove `tag` even after picket has turned its offloads off. It changes
/// nothing.
pub fn check_tags(nic: &Interface, tag: VlanTag) -> Result<(), Error> {
    check_stripping(&nic.name, [tag].into_iter(), Ethtool::fixed_features)
}

/// XDP does not see a tag that the card has removed, so the frame would count as another port's.
fn check_stripping(
    name: &str,
    tags: impl Iterator<Item = VlanTag>,
    features: fn(&Ethtool, &str) -> io::Result<Vec<String>>,
) -> Result<(), Error> {
    let stripping = |tag: VlanTag| match tag.protocol {
        VlanTag::DOT1AD => "rx-vlan-stag-hw-parse",
        _ => "rx-vlan-hw-parse",
    };
    let mut offloads = tags.map(stripping).peekable();
    if offloads.peek().is_none() {
        return Ok(());
    }
    let on = Ethtool::open().and_then(|ethtool| features(&ethtool, name));
    let on = on.doing(format!("read the offloads of {name}"))?;
    match offloads.find(|offload| on.iter().any(|feature| feature == offload)) {
        Some(offload) => Err(Error::StripsTags {
            name: name.into(),
            offload,
        }),
        None => Ok(()),
    }
}

/// A card may refuse, for example when several functions share its link. Frames still pass then.
fn set_link_down_flag(link: &Link, flag: &str, on: bool) {
    let set = Ethtool::open().and_then(|ethtool| ethtool.set_private_flag(&link.name, flag, on));
    if let Err(error) = set {
        log::warn!(
            "{}: cannot change {flag} ({error}); while it is off, the far end keeps its link \
             when picket sets the port down",
            link.name
        );
    }
}

/// An offload that stays on only gets a warning, since it may never meet a frame that it harms.
pub fn turn_off(link: &Link, offloads: &[&str]) -> Result<(), Error> {
    let name = &link.name;
    let changed = Ethtool::open().and_then(|ethtool| ethtool.set_features(name, offloads, false));
    if let Err(error) = changed {
        log::warn!("{name}: cannot change offloads: {error}");
    }
    let stuck = harmful_offloads(link)?;
    if !stuck.is_empty() {
        log::warn!(
            "{name}: the driver keeps {} on, so tagged or merged frames may be lost; \
             turn that off in the card's or the hypervisor's settings",
            stuck.join(", ")
        );
    }
    Ok(())
}
