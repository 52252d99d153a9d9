//! Writes dropped packets as pcapng, each with its reason as a comment.

use std::io::{self, Write};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::opt_common::CommonOption;

use super::capture::Record;

pub struct DropWriter<W: Write>(PcapNgWriter<W>);

impl<W: Write> DropWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        PcapNgWriter::new(out).map(Self).map_err(io::Error::other)
    }

    /// Starts a file of Ethernet frames that other tools can read while it is being written.
    pub fn live(out: W) -> io::Result<Self> {
        let mut writer = Self::new(out)?;
        writer.interface(DataLink::ETHERNET)?;
        writer.0.get_mut().flush().map(|()| writer)
    }

    pub fn write_record(&mut self, record: &Record, comment: &str) -> io::Result<()> {
        self.write(record.link, record.time, &record.bytes, record.len, comment)
    }

    /// Writes and flushes `bytes`, the start of an Ethernet frame of `len` bytes.
    pub fn write_frame(
        &mut self,
        time: Duration,
        bytes: &[u8],
        len: u32,
        comment: &str,
    ) -> io::Result<()> {
        self.write(DataLink::ETHERNET, time, bytes, len, comment)?;
        self.0.get_mut().flush()
    }

    fn write(
        &mut self,
        link: DataLink,
        timestamp: Duration,
        bytes: &[u8],
        original_len: u32,
        comment: &str,
    ) -> io::Result<()> {
        let packet = EnhancedPacketBlock {
            interface_id: self.interface(link)?,
            timestamp,
            original_len,
            data: bytes.into(),
            options: vec![EnhancedPacketOption::Common(CommonOption::Comment(
                comment.into(),
            ))],
        };
        self.0
            .write_pcapng_block(packet)
            .map(drop)
            .map_err(io::Error::other)
    }

    /// The id of the file's interface for this link type. Adds the interface on first use.
    fn interface(&mut self, link: DataLink) -> io::Result<u32> {
        let interfaces = self.0.interfaces();
        let known = interfaces.iter().position(|known| known.linktype == link);
        let id = known.unwrap_or(interfaces.len());
        if known.is_none() {
            let interface = InterfaceDescriptionBlock::new(link, 0);
            self.0
                .write_pcapng_block(interface)
                .map_err(io::Error::other)?;
        }
        Ok(id as u32)
    }

    /// Completes the file. Other tools refuse one with no interface, so an empty file gets one.
    pub fn finish(mut self) -> io::Result<()> {
        if self.0.interfaces().is_empty() {
            self.interface(DataLink::ETHERNET)?;
        }
        self.0.get_mut().flush()
    }
}
