//! Converts a packet that was captured with another link header to an Ethernet frame.

use pcap_file::DataLink;
use picket_engine::Frame;

use super::capture::Record;
use super::error::Error;
use super::nflog;

/// A cooked header has no destination address. This one lets LLDP, LACP and STP be recognised, and
/// no verdict on anything else reads it.
const ADDRESSES: [u8; 12] = [0x01, 0x80, 0xc2, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// A cooked header's packet type for a packet that the capturing host sent.
const OUTGOING: u8 = 4;

/// A record in the form that the engine takes.
pub struct ReplayFrame {
    pub record: Record,
    /// `None` if the record already is an Ethernet frame.
    ethernet: Option<Vec<u8>>,
    /// How many bytes at the end of the frame were not captured.
    missing: usize,
}

impl ReplayFrame {
    /// Also copies the link header's interface and direction, if it has them, into the record.
    pub fn new(mut record: Record) -> Result<Self, Error> {
        let bytes = record.bytes.as_slice();
        let mut missing = (record.len as usize).saturating_sub(bytes.len());
        let by_version = |payload: &[u8]| match payload.first().map(|byte| byte >> 4) {
            Some(6) => [0x86, 0xdd],
            _ => [0x08, 0x00],
        };
        let (ether_type, payload) = match (record.link, bytes.first_chunk::<16>()) {
            (DataLink::ETHERNET, _) => {
                return Ok(Self {
                    record,
                    ethernet: None,
                    missing,
                });
            }
            (DataLink::LINUX_SLL, Some(header)) => {
                record.is_outbound = header[1] == OUTGOING;
                ([header[14], header[15]], &bytes[16..])
            }
            (DataLink::LINUX_SLL2, Some(header)) if bytes.len() >= 20 => {
                record.is_outbound = header[10] == OUTGOING;
                record.interface.0 =
                    u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
                ([header[0], header[1]], &bytes[20..])
            }
            (DataLink::LINUX_SLL | DataLink::LINUX_SLL2, _) => (by_version(&[]), &[][..]),
            (DataLink::NFLOG, _) => {
                let logged = nflog::parse(bytes);
                record.is_outbound = logged.received_on.is_none();
                record.interface.0 = logged.received_on.or(logged.sent_on).unwrap_or_default();
                if !logged.payload.is_empty() {
                    missing = logged.len - logged.payload.len();
                }
                let ether_type = logged.ether_type.unwrap_or(by_version(logged.payload));
                (ether_type, logged.payload)
            }
            // Its header is an address family, whose numbers differ from system to system.
            (DataLink::NULL | DataLink::LOOP, _) => {
                let payload = bytes.get(4..).unwrap_or_default();
                (by_version(payload), payload)
            }
            // 12 and 14 are raw IP as some systems number it.
            (DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14), _) => {
                (by_version(bytes), bytes)
            }
            (other, _) => return Err(Error::LinkType(record.number, format!("{other:?}"))),
        };
        let ethernet = Some([&ADDRESSES[..], &ether_type, payload].concat());
        Ok(Self {
            record,
            ethernet,
            missing,
        })
    }
}

impl Frame for ReplayFrame {
    const IS_CAPTURED: bool = true;

    fn bytes(&self) -> &[u8] {
        self.ethernet.as_ref().unwrap_or(&self.record.bytes)
    }

    fn wire_len(&self) -> usize {
        self.bytes().len() + self.missing
    }
}
