//! Reads pcap and pcapng from a stream, one packet at a time. gzip is decompressed as it is read.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_file::pcap::{PcapHeader, PcapTsResolution};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::{DataLink, Endianness};
use picket_model::Name;

use super::error::Error;

/// A packet as it was captured.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its position in the capture, from 1.
    pub number: u64,
    pub time: Duration,
    pub link: DataLink,
    pub bytes: Vec<u8>,
    /// Its length before the snap length cut it.
    pub len: u32,
    /// Its interface's position in a pcapng file, and that interface's name.
    pub interface: (u32, Option<Name>),
    /// Whether pcapng says that the capturing host sent it.
    pub is_outbound: bool,
}

/// Records whether its input has ended, to distinguish a truncated capture from a damaged one.
struct EofDetector {
    input: Box<dyn Read>,
    has_ended: Rc<Cell<bool>>,
}

impl Read for EofDetector {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.input.read(buffer);
        self.has_ended.set(match &result {
            Ok(count) => *count == 0 && !buffer.is_empty(),
            // This is how the decoder reports a truncated gzip stream.
            Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
        });
        result
    }
}

enum Format {
    Pcap(PcapHeader, BufReader<EofDetector>),
    PcapNg(PcapNg),
}

pub struct Capture {
    format: Format,
    has_ended: Rc<Cell<bool>>,
    count: u64,
    time: Duration,
}

impl Capture {
    /// Reads the header of a pcap or pcapng capture, which may be compressed with gzip.
    pub fn open(input: impl Read + 'static) -> Result<Self, Error> {
        const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
        let (magic, input) = match peek_magic(input)? {
            ([0x1f, 0x8b, ..], input) => peek_magic(MultiGzDecoder::new(input))?,
            uncompressed => uncompressed,
        };
        let has_ended = Rc::new(Cell::new(false));
        let input = EofDetector {
            input,
            has_ended: has_ended.clone(),
        };
        let format = match magic {
            PCAPNG => PcapNg::new(input).map(Format::PcapNg),
            _ => {
                let mut input = BufReader::new(input);
                pcap_header(&mut input).map(|header| Format::Pcap(header, input))
            }
        };
        Ok(Self {
            format: format.ok_or(Error::NotACapture)?,
            has_ended,
            count: 0,
            time: Duration::ZERO,
        })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let number = self.count + 1;
        let record = match &mut self.format {
            Format::Pcap(header, input) => {
                from_pcap(header, input, number).map_err(|error| describe(&error))
            }
            Format::PcapNg(reader) => reader.next_record(number, self.time),
        };
        match record {
            Ok(Some(mut record)) => {
                (self.count, self.time) = (number, record.time);
                record.len = record.len.max(record.bytes.len() as u32);
                Ok(Some(record))
            }
            Ok(None) => Ok(None),
            Err(_) if self.has_ended.get() => Err(Error::CutOff(self.count)),
            Err(cause) => Err(Error::Damaged(self.count, cause)),
        }
    }
}

/// The first four bytes of `input`, and a reader that still starts with them.
fn peek_magic(mut input: impl Read + 'static) -> Result<([u8; 4], Box<dyn Read>), Error> {
    let mut magic = [0; 4];
    match input.read_exact(&mut magic) {
        Ok(()) => Ok((magic, Box::new(Cursor::new(magic).chain(input)))),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Error::NotACapture),
        Err(error) => Err(error.into()),
    }
}

fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

fn pcap_header(input: &mut impl Read) -> Option<PcapHeader> {
    let mut bytes = [0; 24];
    input.read_exact(&mut bytes).ok()?;
    PcapHeader::from_slice(&bytes)
        .ok()
        .map(|(_, header)| header)
}

/// Reads a record without the library's reader. That one waits for as many bytes as a record
/// claims, so it would report a damaged length as a truncated capture.
fn from_pcap(
    header: &PcapHeader,
    input: &mut impl BufRead,
    number: u64,
) -> io::Result<Option<Record>> {
    /// The most that libpcap captures of a packet.
    const MAX_LEN: u32 = 262_144;
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 4]; 4];
    input.read_exact(words.as_flattened_mut())?;
    let [seconds, fraction, captured, len] = words.map(match header.endianness {
        Endianness::Big => u32::from_be_bytes,
        Endianness::Little => u32::from_le_bytes,
    });
    if captured > MAX_LEN {
        return Err(io::Error::other(format!("a packet of {captured} bytes")));
    }
    let mut bytes = vec![0; captured as usize];
    input.read_exact(&mut bytes)?;
    let fraction = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(fraction.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(fraction.into()),
    };
    Ok(Some(Record {
        number,
        time: Duration::from_secs(seconds.into()) + fraction,
        // The high bits may hold the length of a frame check sequence.
        link: (u32::from(header.datalink) & 0xffff).into(),
        bytes,
        len,
        interface: (0, None),
        is_outbound: false,
    }))
}

struct PcapNg {
    reader: PcapNgReader<EofDetector>,
    /// The size of the current section's interface descriptions, all of which the reader keeps.
    interface_bytes: u64,
}

impl PcapNg {
    /// Enough for tens of thousands of interfaces.
    const MAX_INTERFACE_BYTES: u64 = 4 << 20;

    fn new(input: EofDetector) -> Option<Self> {
        Some(Self {
            reader: PcapNgReader::new(input).ok()?,
            interface_bytes: 0,
        })
    }

    /// A simple packet block has no time of its own, and gets `last_time`.
    fn next_record(&mut self, number: u64, last_time: Duration) -> Result<Option<Record>, String> {
        loop {
            let start = self.reader.bytes_parsed();
            let next = self.reader.next_block().transpose();
            let Some((block, state)) = next.map_err(|error| describe(&error))? else {
                return Ok(None);
            };
            let (id, time, len, bytes, is_outbound) = match block {
                Block::EnhancedPacket(p) => {
                    let is_outbound = p.options.iter().any(marks_outbound);
                    (
                        p.interface_id,
                        p.timestamp,
                        p.original_len,
                        p.data,
                        is_outbound,
                    )
                }
                Block::Packet(p) => (
                    p.interface_id.into(),
                    p.timestamp,
                    p.original_len,
                    p.data,
                    false,
                ),
                Block::SimplePacket(p) => (0, last_time, p.original_len, p.data, false),
                Block::SectionHeader(_) => {
                    self.interface_bytes = 0;
                    continue;
                }
                Block::InterfaceDescription(_) => {
                    self.interface_bytes += self.reader.bytes_parsed() - start;
                    if self.interface_bytes > Self::MAX_INTERFACE_BYTES {
                        let limit = Self::MAX_INTERFACE_BYTES >> 20;
                        return Err(format!(
                            "its interface descriptions exceed the limit of {limit} MiB"
                        ));
                    }
                    continue;
                }
                _ => continue,
            };
            let interface = state.interfaces().get(id as usize);
            let interface = interface.ok_or_else(|| format!("interface {id} is not described"))?;
            let name = interface.options.iter().find_map(|option| match option {
                InterfaceDescriptionOption::IfName(name) => {
                    Some(name.trim_end_matches('\0').into())
                }
                _ => None,
            });
            return Ok(Some(Record {
                number,
                time,
                link: interface.linktype,
                bytes: bytes.into_owned(),
                len,
                interface: (id, name),
                is_outbound,
            }));
        }
    }
}

fn marks_outbound(option: &EnhancedPacketOption) -> bool {
    const DIRECTION: u32 = 0b11;
    const OUTBOUND: u32 = 0b10;
    matches!(option, EnhancedPacketOption::Flags(flags) if flags & DIRECTION == OUTBOUND)
}
