//! Puts a flow to policy.

use std::net::IpAddr;
use std::sync::LazyLock;

use picket_policy::{Connection, Decision, FinalAction, Location, RuleId, Snapshot};

use super::flow::Account;
use super::record::Record;
use crate::settings::{DenyAction, Unattributed};
use crate::wire::{End, Key, is_group};
use crate::{DropReason, ForwardReason, FrameResult, Settings, Verdict};

pub struct Admission {
    /// It asks for an answer if the denial is to be a reject.
    pub result: FrameResult,
    /// Of the opener and the other end.
    pub tokens: [u32; 2],
    pub account: Account,
}

impl Admission {
    /// Judges the flow `key` as opened by `opener`, whichever way the packet in hand is going.
    #[inline]
    pub fn of(
        key: &Key,
        opener: End,
        snapshot: &Snapshot,
        settings: &Settings,
        on_rule: impl FnMut(RuleId),
    ) -> Self {
        let mut connection = Connection::default();
        locate_connection(key, opener, snapshot, &mut connection);
        let Connection {
            source,
            destination,
            port,
        } = &connection;
        let decision = match address_error(key, opener, &connection, settings) {
            Some(reason) => Err(reason),
            None => Ok(snapshot.judge(source, destination, *port, on_rule)),
        };
        Self::new(&connection, decision, settings)
    }

    /// `decision` is policy's decision, or why policy was not asked.
    #[inline]
    pub fn new(
        connection: &Connection,
        decision: Result<Decision, DropReason>,
        settings: &Settings,
    ) -> Self {
        let result = decision.map_or_else(FrameResult::from, |decision| {
            let mut result = FrameResult::of(decision);
            // An unknown pod hears nothing, so that it tries again once it is known.
            result.reject = matches!(
                result.verdict,
                Verdict::Drop(DropReason::Policy | DropReason::NoBackends)
            ) && (decision.ruling == FinalAction::Reject
                || settings.enforcement.deny == DenyAction::Reject);
            result
        });
        Self {
            result,
            tokens: [connection.source.token(), connection.destination.token()],
            account: Account::of(connection.source.cluster()),
        }
    }

    /// Why a flow that was allowed between the holders of `tokens` must now end. An address that
    /// had no known pod may gain one: the inventory has only caught up.
    pub fn cut_reason(&self, tokens: [u32; 2]) -> Option<DropReason> {
        let mut ends = tokens.into_iter().zip(self.tokens);
        if ends.any(|(then, now)| then != 0 && then != now) {
            return Some(DropReason::OwnerChanged);
        }
        (!self.result.verdict.forwards()).then_some(DropReason::Revoked)
    }
}

impl Record {
    /// What `snapshot` makes of this flow: the deciding rule, and a drop if it would cut the flow.
    pub fn reevaluate(&self, snapshot: &Snapshot) -> FrameResult {
        // A flow that exists has got past the settings, so only policy is asked.
        static LENIENT: LazyLock<Settings> = LazyLock::new(|| {
            let mut settings = Settings::default();
            settings.control.multicast = Unattributed::Policy;
            settings.control.link_local = Unattributed::Policy;
            settings
        });
        let admission = Admission::of(self.key(), self.opener(), snapshot, &LENIENT, |_| {});
        let cut_reason = admission.cut_reason(self.tokens());
        FrameResult {
            rule: admission.result.rule,
            ..cut_reason.map_or(ForwardReason::Tracked.into(), FrameResult::from)
        }
    }
}

/// Writes what policy is asked when `opener` opens the flow `key`.
#[inline(always)]
pub fn locate_connection(key: &Key, opener: End, snapshot: &Snapshot, connection: &mut Connection) {
    let locate = |end, location: &mut Location| {
        key.with_address(
            end,
            #[inline(always)]
            |address| snapshot.locate_into(address, key.side(end), location),
        );
    };
    locate(opener, &mut connection.source);
    locate(opener.other(), &mut connection.destination);
    connection.port = key.port(opener);
}

/// Why a connection is refused whatever policy says.
#[inline]
pub fn address_error(
    key: &Key,
    opener: End,
    connection: &Connection,
    settings: &Settings,
) -> Option<DropReason> {
    if connection.source.is_elsewhere() {
        return Some(DropReason::Spoofed);
    }
    // Replies from a destination that is elsewhere would be spoofed, and a flow would let them through.
    unattributable(key.address(opener), key.address(opener.other()), settings).or(connection
        .destination
        .is_elsewhere()
        .then_some(DropReason::WrongSide))
}

/// Why policy cannot tell who is at one end.
#[inline]
fn unattributable(source: IpAddr, destination: IpAddr, settings: &Settings) -> Option<DropReason> {
    let is_link_local = |address| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    // A host would take an IPv4-mapped address for the IPv4 address inside it.
    let is_martian = |address: IpAddr| address.is_loopback() || address.to_canonical() != address;
    if is_group(source)
        || is_martian(source)
        || is_martian(destination)
        || destination.is_unspecified()
    {
        Some(DropReason::Martian)
    } else if is_group(destination) {
        (settings.control.multicast == Unattributed::Drop).then_some(DropReason::Multicast)
    } else if source.is_unspecified() {
        Some(DropReason::Martian)
    } else if is_link_local(source) || is_link_local(destination) {
        (settings.control.link_local == Unattributed::Drop).then_some(DropReason::LinkLocal)
    } else {
        None
    }
}
