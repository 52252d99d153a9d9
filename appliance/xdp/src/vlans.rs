//! The VLANs of a NIC in routed mode, in a map that its XDP program reads.

use std::collections::HashSet;
use std::io;

use picket_netdev::VlanTag;

use crate::bpf::{Map, MapType};

pub struct Vlans {
    /// From a tag to [`Vlans::PORT`] or [`Vlans::HOST`].
    pub map: Map<4>,
    /// The tag of each port on the NIC, or `None` for its untagged traffic.
    ports: Vec<Option<VlanTag>>,
    hosts: HashSet<VlanTag>,
}

impl Vlans {
    pub const PORT: u8 = 1;
    const HOST: u8 = 2;

    pub fn new(ports: &[Option<VlanTag>]) -> io::Result<Self> {
        const EVERY_TAG: u32 = 2 * 4096;
        let map = Map::new(MapType::Hash, EVERY_TAG)?;
        for tag in ports.iter().flatten() {
            map.insert(tag.to_bytes(), Self::PORT.into())?;
        }
        Ok(Self {
            map,
            ports: ports.into(),
            hosts: HashSet::new(),
        })
    }

    pub fn has_untagged_port(&self) -> bool {
        self.ports.contains(&None)
    }

    pub fn port_tags(&self) -> impl Iterator<Item = VlanTag> {
        self.ports.iter().flatten().copied()
    }

    /// Passes to the host those of `tags` that are not ports, and no others.
    pub fn pass_to_host(&mut self, tags: impl Iterator<Item = VlanTag>) -> io::Result<()> {
        // The kernel takes a frame with only a priority for an untagged one.
        let priority_only = (!self.has_untagged_port()).then_some(VlanTag {
            protocol: VlanTag::DOT1Q,
            id: 0,
        });
        let is_no_port = |tag: &VlanTag| !self.ports.contains(&Some(*tag));
        let wanted: HashSet<_> = tags.chain(priority_only).filter(is_no_port).collect();
        for tag in &self.hosts - &wanted {
            self.map.remove(tag.to_bytes())?;
            self.hosts.remove(&tag);
        }
        for tag in &wanted - &self.hosts {
            self.map.insert(tag.to_bytes(), Self::HOST.into())?;
            self.hosts.insert(tag);
        }
        Ok(())
    }
}
