//! Asks policy whether a connection may open, and turns the decision into a verdict.

use std::net::IpAddr;
use std::sync::LazyLock;

use picket_model::Protocol;
use picket_policy::{
    AddressKind, ClusterId, ClusterSet, Connection, Decision, FinalAction, FlowHistory, Location,
    OpenDecision, RuleId, Snapshot,
};

use super::flow::Account;
use super::record::Record;
use crate::settings::{DenyAction, Unattributed};
use crate::wire::{End, Key, is_group};
use crate::{DropReason, ForwardReason, FrameResult, Settings, Verdict};

/// Whether a connection's requests must be judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inspection {
    NotNeeded,
    Needed,
    /// Policy has no decision for an open flow, which goes on as it was.
    Unchanged,
}

pub struct Admission {
    /// `reject` is set if a denial should be answered.
    pub result: FrameResult,
    /// The identity tokens of the client and the server.
    pub tokens: [u32; 2],
    pub account: Account,
    pub inspection: Inspection,
}

impl Admission {
    /// Judges the flow `key` as opened by `opener`, regardless of the current packet's direction.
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

    /// Judges the open flow `key` again. It differs from [`Self::of`] only for a flow to a Service,
    /// which stays with the backend that it got.
    pub fn of_open_flow(
        key: &Key,
        opener: End,
        history: FlowHistory,
        snapshot: &Snapshot,
        settings: &Settings,
    ) -> Self {
        let mut connection = Connection::default();
        locate_connection(key, opener, snapshot, &mut connection);
        if let Some(reason) = address_error(key, opener, &connection, settings) {
            return Self::new(&connection, Err(reason), settings);
        }
        let decision = match snapshot.judge_open(&connection, history) {
            Some(OpenDecision::Draining) => {
                // Nothing says whether an imported flow was inspected.
                let is_unknown = history.last_judged == 0
                    && snapshot.has_request_rules()
                    && key.protocol() == Protocol::TCP;
                let inspection = match is_unknown {
                    true => Inspection::Needed,
                    false => Inspection::Unchanged,
                };
                return Self::with_result(&connection, ForwardReason::Tracked.into(), inspection);
            }
            Some(OpenDecision::Decided(decision)) => decision,
            None => {
                let (source, destination) = (&connection.source, &connection.destination);
                snapshot.judge(source, destination, connection.port, |_| {})
            }
        };
        Self::new(&connection, Ok(decision), settings)
    }

    /// `decision` is policy's decision, or the address error that made asking unnecessary.
    #[inline]
    pub fn new(
        connection: &Connection,
        decision: Result<Decision, DropReason>,
        settings: &Settings,
    ) -> Self {
        let result = decision.map_or_else(FrameResult::from, |decision| {
            let mut result = FrameResult::of(decision);
            // An unknown pod gets no reject, so that it retries until picket knows it.
            result.reject = matches!(
                result.verdict,
                Verdict::Drop(
                    DropReason::Policy | DropReason::NoBackends | DropReason::ServiceLimit
                )
            ) && (decision.action == FinalAction::Reject
                || settings.enforcement.deny == DenyAction::Reject);
            result
        });
        let inspection = match decision.is_ok_and(Decision::is_inspected) {
            true => Inspection::Needed,
            false => Inspection::NotNeeded,
        };
        Self::with_result(connection, result, inspection)
    }

    #[inline]
    fn with_result(connection: &Connection, result: FrameResult, inspection: Inspection) -> Self {
        Self {
            result,
            inspection,
            tokens: [connection.source.token(), connection.destination.token()],
            account: Account::of(connection.source.cluster()),
        }
    }

    /// Denies a new connection if an end or a backend is a pod or Service of a `stale` cluster,
    /// since another pod may have the address by now. Existing flows are not checked.
    #[inline]
    pub fn deny_if_stale(
        &mut self,
        key: &Key,
        opener: End,
        stale: ClusterSet,
        snapshot: &Snapshot,
    ) {
        if stale != ClusterSet::default()
            && self.result.verdict != Verdict::Drop(DropReason::Spoofed)
            && has_stale_end(key, opener, stale, snapshot)
        {
            self.result = DropReason::StaleCluster.into();
        }
    }

    /// Why a flow that was allowed between the pods identified by `tokens` must now be cut. A token
    /// may change from zero: that means only that the pod has become known.
    pub fn cut_reason(&self, tokens: [u32; 2]) -> Option<DropReason> {
        let mut ends = tokens.into_iter().zip(self.tokens);
        if ends.any(|(then, now)| then != 0 && then != now) {
            return Some(DropReason::OwnerChanged);
        }
        (!self.result.verdict.forwards()).then_some(DropReason::Revoked)
    }
}

impl Record {
    /// Judges this flow against `snapshot`. The result has the deciding rule, and is a drop if the
    /// flow would be cut.
    pub fn reevaluate(&self, snapshot: &Snapshot) -> FrameResult {
        // An existing flow has already passed the `[control]` settings, so only policy is asked.
        static LENIENT: LazyLock<Settings> = LazyLock::new(|| {
            let mut settings = Settings::default();
            settings.control.multicast = Unattributed::Policy;
            settings.control.link_local = Unattributed::Policy;
            settings
        });
        // A record does not say which backends its Service had when it opened.
        let history = FlowHistory {
            opened: snapshot.generation(),
            last_judged: 0,
        };
        let admission =
            Admission::of_open_flow(self.key(), self.opener(), history, snapshot, &LENIENT);
        let cut_reason = admission.cut_reason(self.tokens());
        FrameResult {
            rule: admission.result.rule,
            ..cut_reason.map_or(ForwardReason::Tracked.into(), FrameResult::from)
        }
    }
}

#[cold]
#[inline]
fn has_stale_end(key: &Key, opener: End, stale: ClusterSet, snapshot: &Snapshot) -> bool {
    let mut connection = Connection::default();
    locate_connection(key, opener, snapshot, &mut connection);
    let is_stale = |cluster: Option<ClusterId>| cluster.is_some_and(|id| stale.contains(id));
    let mut has_stale_backend = false;
    snapshot.visit_backend_clusters(&connection, |it| has_stale_backend |= is_stale(it));
    let is_stale_end = |end: &Location| {
        matches!(
            end.kind(),
            AddressKind::Pod | AddressKind::Service | AddressKind::UnknownPod
        ) && is_stale(end.cluster())
    };
    has_stale_backend || is_stale_end(&connection.source) || is_stale_end(&connection.destination)
}

/// Fills `connection` with the located addresses and port of the flow `key`, as opened by `opener`.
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

/// Why the connection's addresses rule it out, whatever policy says.
#[inline(always)]
pub fn address_error(
    key: &Key,
    opener: End,
    connection: &Connection,
    settings: &Settings,
) -> Option<DropReason> {
    if connection.source.is_elsewhere() {
        return Some(DropReason::Spoofed);
    }
    // If the destination is behind another side, replies would be spoofed, and a flow would pass
    // them.
    let wrong_side = (connection.destination.is_elsewhere()).then_some(DropReason::WrongSide);
    let is_ordinary = |address: &[u8; 16]| matches!(address[0], 1..=126 | 128..=223);
    // Neither family has a special address that starts with such a byte.
    if key.addresses.iter().all(is_ordinary) {
        return wrong_side;
    }
    unattributable(key, opener, settings).or(wrong_side)
}

/// Why an address cannot be tied to a pod or host.
#[inline(never)]
fn unattributable(key: &Key, opener: End, settings: &Settings) -> Option<DropReason> {
    let (source, destination) = (key.address(opener), key.address(opener.other()));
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
