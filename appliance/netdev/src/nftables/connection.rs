//! Requests to nftables. Each change is one transaction, which applies completely or not at all.

use std::io;

use netlink_packet_core::NLM_F_DUMP;
use netlink_sys::protocols::NETLINK_NETFILTER;

use super::encode::text;
use super::rule::counted_packets;
use super::table::{RULE_EXPRESSIONS, Request, TABLE_NAME, TABLE_USERDATA, Table, deletion};
use crate::netlink::HEADER_LEN;
use crate::{Netlink, attributes};

/// `nfgenmsg`: the family, a version and an id.
const INET_HEADER: [u8; 4] = [libc::NFPROTO_INET as u8, 0, 0, 0];

/// A connection to the network namespace that it was opened in. Every request needs CAP_NET_ADMIN.
pub struct Nftables(Netlink);

/// A table and its rules as the kernel lists them. Two listings differ if the table was changed or
/// created again between them, or if one of its counters has grown.
#[derive(PartialEq, Eq)]
pub struct Listing {
    table: Vec<u8>,
    rules: Vec<Vec<u8>>,
}

impl Listing {
    pub fn comment(&self) -> Option<&str> {
        let comment = attributes::find(&self.table, TABLE_USERDATA)?.get(2..)?;
        Some(str::from_utf8(comment).ok()?.trim_end_matches('\0'))
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// The packet count of each rule that has a counter, in order.
    pub fn counters(&self) -> impl Iterator<Item = u64> {
        (self.rules.iter())
            .filter_map(|rule| counted_packets(attributes::find(rule, RULE_EXPRESSIONS)?))
    }
}

impl Nftables {
    pub fn open() -> io::Result<Self> {
        Netlink::open_protocol(NETLINK_NETFILTER).map(Self)
    }

    /// Fails if a table has that name.
    pub fn create(&mut self, table: &Table) -> io::Result<()> {
        self.transaction(table.creation(), true)
    }

    /// Checks that the kernel would accept [`Nftables::create`], and changes nothing.
    pub fn check(&mut self, table: &Table) -> io::Result<()> {
        self.transaction(table.creation(), false)
    }

    /// Creates the table, in place of any that has its name.
    pub fn replace(&mut self, table: &Table) -> io::Result<()> {
        let old = self.list(&table.name)?.map(|_| deletion(&table.name));
        self.transaction(old.into_iter().chain(table.creation()), true)
    }

    /// Succeeds if there is no such table.
    pub fn delete(&mut self, name: &str) -> io::Result<()> {
        match self.transaction([deletion(name)], true) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// `None` if there is no such table.
    pub fn list(&mut self, name: &str) -> io::Result<Option<Listing>> {
        let table = match self.get(libc::NFT_MSG_GETTABLE, 0, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?.concat(),
        };
        let rules = self.get(libc::NFT_MSG_GETRULE, NLM_F_DUMP, name)?;
        Ok(Some(Listing { table, rules }))
    }

    /// Returns the attributes of each reply.
    fn get(&mut self, kind: i32, flags: u16, table: &str) -> io::Result<Vec<Vec<u8>>> {
        let body = [&INET_HEADER[..], &text(TABLE_NAME, table)].concat();
        let mut replies = Vec::new();
        self.0.exchange(message_type(kind), flags, &body, |reply| {
            replies.extend(reply.get(HEADER_LEN + INET_HEADER.len()..).map(Vec::from));
            Ok(())
        })?;
        Ok(replies)
    }

    /// The kernel validates a batch that lacks its end marker, and then discards it.
    fn transaction(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
        commit: bool,
    ) -> io::Result<()> {
        let marker = |kind: i32| {
            (
                kind as u16,
                0,
                vec![0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8],
            )
        };
        let mut batch = vec![marker(libc::NFNL_MSG_BATCH_BEGIN)];
        batch.extend(requests.into_iter().map(|(kind, flags, attributes)| {
            (
                message_type(kind),
                flags,
                [&INET_HEADER[..], &attributes.concat()].concat(),
            )
        }));
        batch.extend(commit.then(|| marker(libc::NFNL_MSG_BATCH_END)));
        self.0.send_batch(&batch)
    }
}

fn message_type(kind: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16
}
