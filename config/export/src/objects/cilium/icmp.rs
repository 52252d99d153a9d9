//! The `icmps` of a rule.

use picket_model::{Name, Port, Protocol};
use serde::Deserialize;

/// Cilium's names for the types that IANA has assigned.
const TYPES_V4: &[(&str, u8)] = &[
    ("EchoReply", 0),
    ("DestinationUnreachable", 3),
    ("Redirect", 5),
    ("Echo", 8),
    ("EchoRequest", 8),
    ("RouterAdvertisement", 9),
    ("RouterSelection", 10),
    ("TimeExceeded", 11),
    ("ParameterProblem", 12),
    ("Timestamp", 13),
    ("TimestampReply", 14),
    ("Photuris", 40),
    ("ExtendedEchoRequest", 42),
    ("ExtendedEchoReply", 43),
];
const TYPES_V6: &[(&str, u8)] = &[
    ("DestinationUnreachable", 1),
    ("PacketTooBig", 2),
    ("TimeExceeded", 3),
    ("ParameterProblem", 4),
    ("EchoRequest", 128),
    ("EchoReply", 129),
    ("MulticastListenerQuery", 130),
    ("MulticastListenerReport", 131),
    ("MulticastListenerDone", 132),
    ("RouterSolicitation", 133),
    ("RouterAdvertisement", 134),
    ("NeighborSolicitation", 135),
    ("NeighborAdvertisement", 136),
    ("RedirectMessage", 137),
    ("RouterRenumbering", 138),
    ("ICMPNodeInformationQuery", 139),
    ("ICMPNodeInformationResponse", 140),
    ("InverseNeighborDiscoverySolicitation", 141),
    ("InverseNeighborDiscoveryAdvertisement", 142),
    ("HomeAgentAddressDiscoveryRequest", 144),
    ("HomeAgentAddressDiscoveryReply", 145),
    ("MobilePrefixSolicitation", 146),
    ("MobilePrefixAdvertisement", 147),
    ("DuplicateAddressRequestCodeSuffix", 157),
    ("DuplicateAddressConfirmationCodeSuffix", 158),
    ("ExtendedEchoRequest", 160),
    ("ExtendedEchoReply", 161),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IcmpEntry {
    #[serde(default)]
    pub fields: Vec<IcmpType>,
}

#[derive(Deserialize)]
#[serde(try_from = "RawType")]
pub struct IcmpType(pub Port);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawType {
    #[serde(default)]
    family: Family,
    r#type: Name,
}

#[derive(Debug, Default, Deserialize)]
enum Family {
    #[default]
    IPv4,
    IPv6,
}

impl TryFrom<RawType> for IcmpType {
    type Error = String;

    fn try_from(RawType { family, r#type }: RawType) -> Result<Self, String> {
        let (protocol, names) = match family {
            Family::IPv4 => (Protocol::ICMP, TYPES_V4),
            Family::IPv6 => (Protocol::ICMPV6, TYPES_V6),
        };
        // The CRD spells one name with a space.
        let text = r#type.replace(' ', "");
        let named = names.iter().find(|(name, _)| *name == text);
        match named.map(|(_, number)| *number).or(text.parse().ok()) {
            Some(number) => Ok(Self(Port::new(protocol, number.into()))),
            None => Err(format!("`{type}` is not an ICMP type of {family:?}")),
        }
    }
}
