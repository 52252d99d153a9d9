//! An nftables table of the `inet` family, and the requests that create it.

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::encode::{bytes, nested, number, text};
use super::rule::Rule;

/// In every message, attribute 1 is the name of the table.
pub(super) const TABLE_NAME: u16 = 1;
pub(super) const TABLE_USERDATA: u16 = 6;
pub(super) const RULE_EXPRESSIONS: u16 = 4;

/// A message's type, its netlink flags and its attributes.
pub(super) type Request = (i32, u16, Vec<Vec<u8>>);

#[derive(Default)]
pub struct Table {
    pub name: String,
    /// Only the connection that created an owned table can change it, and `nft flush ruleset`
    /// skips it. The kernel removes it when that connection closes.
    pub is_owned: bool,
    /// At most 127 bytes.
    pub comment: String,
    pub chains: Vec<Chain>,
}

pub struct Chain {
    pub name: &'static str,
    /// With a hook and a priority, the chain gets every packet there, and accepts it by default.
    pub hook: Option<(Hook, i32)>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Hook {
    Prerouting = libc::NF_INET_PRE_ROUTING,
    Input = libc::NF_INET_LOCAL_IN,
    Forward = libc::NF_INET_FORWARD,
}

impl Table {
    /// The first request fails if the table exists.
    pub(super) fn creation(&self) -> Vec<Request> {
        let name = || text(TABLE_NAME, &self.name);
        // `nft` keeps a comment as type 0, a length and the text.
        let comment = [
            &[0, self.comment.len() as u8 + 1],
            self.comment.as_bytes(),
            &[0],
        ]
        .concat();
        let table = vec![name(), self.flags(), bytes(TABLE_USERDATA, &comment)];
        let mut requests = vec![(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE | NLM_F_EXCL, table)];
        for chain in &self.chains {
            const CHAIN_NAME: u16 = 3;
            const CHAIN_HOOK: u16 = 4;
            const CHAIN_TYPE: u16 = 7;
            let mut attributes = vec![name(), text(CHAIN_NAME, chain.name)];
            if let Some((hook, priority)) = chain.hook {
                // HOOKNUM, PRIORITY
                let hook = [number(1, hook as i32), number(2, priority)];
                attributes.extend([nested(CHAIN_HOOK, &hook), text(CHAIN_TYPE, "filter")]);
            }
            requests.push((libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, attributes));
        }
        for chain in &self.chains {
            const RULE_CHAIN: u16 = 2;
            requests.extend(chain.rules.iter().map(|rule| {
                let attributes = vec![
                    name(),
                    text(RULE_CHAIN, chain.name),
                    nested(RULE_EXPRESSIONS, &rule.expressions),
                ];
                (
                    libc::NFT_MSG_NEWRULE,
                    NLM_F_CREATE | NLM_F_APPEND,
                    attributes,
                )
            }));
        }
        requests
    }

    fn flags(&self) -> Vec<u8> {
        const TABLE_FLAGS: u16 = 2;
        const OWNER: i32 = 2;
        number(TABLE_FLAGS, if self.is_owned { OWNER } else { 0 })
    }
}

pub(super) fn deletion(name: &str) -> Request {
    (libc::NFT_MSG_DELTABLE, 0, vec![text(TABLE_NAME, name)])
}
