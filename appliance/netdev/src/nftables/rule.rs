//! An nftables rule: tests that a packet must all pass, and then a verdict.
//!
//! Each test loads a value into register 1 and compares it. The attribute numbers are those of
//! `linux/netfilter/nf_tables.h`, and a comment gives their names in order.

use std::ops::RangeInclusive;

use super::encode::{bytes, nested, number, text};
use crate::attributes;

const REGISTER: i32 = libc::NFT_REG_1;
const LIST_ELEMENT: u16 = 1;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;

/// Where a field of a packet starts.
#[derive(Clone, Copy)]
pub enum Offset {
    /// This many bytes into the IP header.
    Network(u8),
    /// This many bytes into the header that follows IP and its extension headers. AH counts as
    /// such a header.
    Transport(u8),
}

#[derive(Clone, Default)]
pub struct Rule {
    pub(super) expressions: Vec<Vec<u8>>,
}

impl Rule {
    /// `iifname NAME`
    pub fn input_interface(self, name: &str) -> Self {
        self.load_meta(libc::NFT_META_IIFNAME).named(name)
    }

    /// `oifname NAME`
    pub fn output_interface(self, name: &str) -> Self {
        self.load_meta(libc::NFT_META_OIFNAME).named(name)
    }

    /// `fib daddr type unicast`: the packet is for one host, and not for this one.
    pub fn for_another_host(self) -> Self {
        const ADDRESS_TYPE: i32 = 3;
        const OF_DESTINATION: i32 = 1 << 1;
        // DREG, RESULT, FLAGS
        let fib = [
            number(1, REGISTER),
            number(2, ADDRESS_TYPE),
            number(3, OF_DESTINATION),
        ];
        (self.with("fib", &fib)).equals(&u32::from(libc::RTN_UNICAST).to_ne_bytes())
    }

    /// `meta nfproto ipv4`
    pub fn ipv4(self) -> Self {
        self.load_meta(libc::NFT_META_NFPROTO)
            .equals(&[libc::NFPROTO_IPV4 as u8])
    }

    /// `meta nfproto ipv6`
    pub fn ipv6(self) -> Self {
        self.load_meta(libc::NFT_META_NFPROTO)
            .equals(&[libc::NFPROTO_IPV6 as u8])
    }

    /// `meta l4proto NUMBER`
    pub fn protocol(self, number: u8) -> Self {
        self.load_meta(libc::NFT_META_L4PROTO).equals(&[number])
    }

    /// `ct direction reply`, which also matches ICMP errors about the original direction.
    pub fn reply(self) -> Self {
        const IP_CT_DIR_REPLY: u8 = 1;
        // DREG, KEY
        self.with(
            "ct",
            &[number(1, REGISTER), number(2, libc::NFT_CT_DIRECTION)],
        )
        .equals(&[IP_CT_DIR_REPLY])
    }

    /// The `N` bytes at `offset`, read as a big-endian number, are in `range`.
    pub fn field<const N: usize>(self, offset: Offset, range: RangeInclusive<[u8; N]>) -> Self {
        let (rule, (first, last)) = (self.load_payload(offset, N), range.into_inner());
        if first == last {
            return rule.equals(&first);
        }
        // SREG, OP, FROM_DATA, TO_DATA
        rule.with(
            "range",
            &[
                number(1, REGISTER),
                number(2, libc::NFT_RANGE_EQ),
                data(3, &first),
                data(4, &last),
            ],
        )
    }

    /// The byte at `offset` equals `value` in the bits of `mask`.
    pub fn bits(self, offset: Offset, mask: u8, value: u8) -> Self {
        // SREG, DREG, LEN, MASK, XOR
        let bitwise = [
            number(1, REGISTER),
            number(2, REGISTER),
            number(3, 1),
            data(4, &[mask]),
            data(5, &[0]),
        ];
        self.load_payload(offset, 1)
            .with("bitwise", &bitwise)
            .equals(&[value])
    }

    /// Counts the packets that have passed the tests so far.
    pub fn counter(self) -> Self {
        self.with("counter", &[])
    }

    /// Keeps the packet from connection tracking.
    pub fn notrack(self) -> Self {
        self.with("notrack", &[])
    }

    pub fn accept(self) -> Self {
        self.verdict(libc::NF_ACCEPT, None)
    }

    pub fn drop(self) -> Self {
        self.verdict(libc::NF_DROP, None)
    }

    /// Runs `chain`, and continues with the next rule if that gives no verdict.
    pub fn jump(self, chain: &str) -> Self {
        self.verdict(libc::NFT_JUMP, Some(chain))
    }

    fn verdict(self, code: i32, chain: Option<&str>) -> Self {
        const DATA_VERDICT: u16 = 2;
        // CODE, CHAIN
        let mut verdict = vec![number(1, code)];
        verdict.extend(chain.map(|chain| text(2, chain)));
        // DREG, DATA
        self.with(
            "immediate",
            &[
                number(1, libc::NFT_REG_VERDICT),
                nested(2, &[nested(DATA_VERDICT, &verdict)]),
            ],
        )
    }

    fn load_meta(self, key: i32) -> Self {
        // DREG, KEY
        self.with("meta", &[number(1, REGISTER), number(2, key)])
    }

    fn load_payload(self, offset: Offset, len: usize) -> Self {
        let (base, offset) = match offset {
            Offset::Network(offset) => (libc::NFT_PAYLOAD_NETWORK_HEADER, offset),
            Offset::Transport(offset) => (libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset),
        };
        // DREG, BASE, OFFSET, LEN
        self.with(
            "payload",
            &[
                number(1, REGISTER),
                number(2, base),
                number(3, offset.into()),
                number(4, len as i32),
            ],
        )
    }

    fn named(self, name: &str) -> Self {
        let mut padded = name.as_bytes().to_vec();
        padded.resize(libc::IFNAMSIZ, 0);
        self.equals(&padded)
    }

    fn equals(self, value: &[u8]) -> Self {
        // SREG, OP, DATA
        self.with(
            "cmp",
            &[
                number(1, REGISTER),
                number(2, libc::NFT_CMP_EQ),
                data(3, value),
            ],
        )
    }

    fn with(mut self, name: &str, attributes: &[Vec<u8>]) -> Self {
        let expression = [
            text(EXPRESSION_NAME, name),
            nested(EXPRESSION_DATA, attributes),
        ];
        self.expressions.push(nested(LIST_ELEMENT, &expression));
        self
    }
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    const DATA_VALUE: u16 = 1;
    nested(kind, &[bytes(DATA_VALUE, value)])
}

/// The packet count of a rule that has a counter, from its expressions as the kernel lists them.
pub(super) fn counted_packets(expressions: &[u8]) -> Option<u64> {
    const COUNTER_PACKETS: u16 = 2;
    let is_counter = |one: &&[u8]| attributes::find(one, EXPRESSION_NAME) == Some(b"counter\0");
    let counter = attributes::each(expressions)
        .map(|(_, one)| one)
        .find(is_counter)?;
    let packets = attributes::find(attributes::find(counter, EXPRESSION_DATA)?, COUNTER_PACKETS)?;
    Some(u64::from_be_bytes(packets.try_into().ok()?))
}
