//! Verdicts and their reasons. These names appear in metrics, logs and `replay`.

use picket_policy::{Cause, Decision, RuleId};

picket_model::keywords! {
    /// Why a frame was forwarded.
    pub enum ForwardReason {
        Tracked = "tracked",
        New = "new",
        Related = "related",
        Control = "control",
    }
}

impl ForwardReason {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Tracked => "belongs to a tracked flow",
            Self::New => "opens a flow that policy allows",
            Self::Related => "an ICMP error about traffic that was forwarded",
            Self::Control => "control traffic that a wire must carry",
        }
    }
}

macro_rules! reasons {
    ($($variant:ident = $word:literal: $meaning:literal,)+) => {
        picket_model::keywords! {
            /// Why a frame was dropped.
            pub enum DropReason {
                $(#[doc = $meaning] $variant = $word,)+
            }
        }

        impl DropReason {
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)+
                }
            }
        }
    };
}

reasons! {
    Policy = "policy": "policy denies the connection",
    Blocked = "blocked": "an operator has blocked one end",
    RuleLimit = "rule_limit": "the border rule that allows the connection is at its limit",
    UnknownPod = "unknown_pod": "an address is in a pod or Service range, but no known pod or Service has it",
    StaleCluster = "stale_cluster": "the last known state of the pod's cluster is older than its `max_stale`",
    Ambiguous = "ambiguous_address": "two clusters on one side have the address",
    NoBackends = "no_backends": "the Service has no backend for this port",
    ServiceLimit = "service_limit": "the Service has more kinds of backend or ports than the limit",
    Spoofed = "spoofed": "the source address is not located on the side it came from",
    WrongSide = "wrong_side": "the destination is not located on the side it would go to",
    TunnelSource = "tunnel_source": "an overlay packet that a node or Liqo gateway would unwrap, but not between known tunnel ends",
    Martian = "martian": "an address that no real host has",
    Multicast = "multicast": "multicast or broadcast, whose receivers policy cannot know",
    LinkLocal = "link_local": "an IPv6 link-local address, which could be any pod's",
    NoFlow = "no_flow": "a reply or error with no flow, or a packet that cannot open one",
    Revoked = "revoked": "policy no longer allows the flow",
    OwnerChanged = "owner_changed": "the pod at one end of the flow is gone",
    Killed = "killed": "an operator ended the flow",
    OneWay = "one_way": "the server's half of the connection has not crossed this box",
    TcpFlags = "tcp_flags": "an impossible combination of TCP flags",
    TcpState = "tcp_state": "a handshake segment that does not fit the connection",
    TcpWindow = "tcp_window": "a sequence or acknowledgement number far outside the window",
    SctpTag = "sctp_tag": "the wrong SCTP verification tag",
    RequestDenied = "request_denied": "policy denies the HTTP request or the TLS server name",
    EncryptedHttp = "encrypted_http": "TLS hides the requests that policy tests; if a mesh checks them, set `encrypted_http = \"allow\"`",
    UnknownProtocol = "unknown_protocol": "neither HTTP nor TLS, where policy tests requests",
    AmbiguousRequest = "ambiguous_request": "the request is malformed, or servers could read it in more than one way",
    RetransmissionDiffers = "retransmission_differs": "a retransmission differs from the request that was judged",
    RequestLimit = "request_limit": "the request's head is too large, or judging it takes too many steps",
    InspectionFull = "inspection_full": "the cluster has used its share of `max_flows` under [inspection]",
    InspectionBuffers = "inspection_buffers": "the cluster has used its share of `buffer_mib` under [inspection]",
    OutOfOrder = "out_of_order": "the segment cannot be inspected before an earlier one; its sender will retransmit it",
    Uninspected = "uninspected": "policy tests the connection's requests, but its start was not inspected here",
    Reset = "reset": "the inspected connection has been reset",
    TableFull = "table_full": "the flow table is full of established flows",
    Quota = "quota": "the source, its cluster or its side has used its share of the flow table",
    HandoffFull = "handoff_full": "the worker that owns the flow is too far behind with this side's frames",
    FragmentTimeout = "fragment_timeout": "the rest of the datagram did not arrive in time",
    FragmentOverlap = "fragment_overlap": "fragments overlap, or disagree on the datagram's length",
    FragmentDuplicate = "fragment_duplicate": "a second copy of a held fragment",
    FragmentLimit = "fragment_limit": "too many fragments are held, for this side or for one datagram",
    FragmentHeader = "fragment_header": "the first fragment lacks a whole transport header",
    Malformed = "malformed": "a header is invalid or longer than the packet",
    Truncated = "truncated": "the capture or first buffer ends inside a header",
    TooDeep = "too_deep": "too many VLAN tags, extension headers or nested tunnels",
    SourceRouted = "source_routed": "source routing hides the real destination",
    NotIp = "not_ip": "neither IP nor control traffic that is switched on",
    Standby = "standby": "this box is the standby of a pair of wires",
    Tagged = "tagged": "a VLAN tag that is neither a port's nor the box's own, in routed mode",
    OtherHost = "other_host": "addressed to another host's Ethernet address, on a routed port",
    LinkOnly = "link_only": "a link-local address or neighbour discovery, which no router forwards",
    InactiveLink = "inactive_link": "it came by a bond's inactive member, or its bond or VLAN is down",
    NoRoute = "no_route": "there is no route, or it is `unreachable` or `prohibit`",
    Blackhole = "blackhole": "the route is a `blackhole`, or the destination is a subnet's broadcast address",
    ForeignRoute = "foreign_route": "the route leads to an interface that is not a port, or into a tunnel",
    TtlExpired = "ttl_expired": "the TTL or hop limit ran out",
    TooBig = "too_big": "longer than the outgoing MTU, and not to be fragmented",
    NoNeighbour = "no_neighbour": "the next hop did not answer ARP or neighbour discovery",
    NeighbourQueue = "neighbour_queue": "too many packets are waiting for their next hop to answer",
    NotRouter = "not_router": "BGP, BFD or OSPF passes only between the addresses in `routers` under [control]",
}

impl DropReason {
    /// Whether a flow that was cut for this reason was cut by inspection.
    #[inline]
    pub(crate) fn is_from_inspection(self) -> bool {
        !matches!(
            self,
            Self::Revoked | Self::OwnerChanged | Self::Killed | Self::Blocked
        )
    }
}

picket_model::keywords! {
    /// Why a flow was closed.
    pub enum CloseReason {
        Expired = "expired",
        Evicted = "evicted",
        /// Its ports were used for a new connection.
        Replaced = "replaced",
        /// Policy or an operator cut it. The flow's record gives the reason.
        Cut = "cut",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Forward(ForwardReason),
    /// Forwarded only because of audit mode.
    Audit(DropReason),
    Drop(DropReason),
}

impl Verdict {
    pub(crate) const COUNT: usize = ForwardReason::ALL.len() + 2 * DropReason::ALL.len();

    pub fn all() -> impl Iterator<Item = Self> {
        let forwards = ForwardReason::ALL.iter().copied().map(Self::Forward);
        let reasons = || DropReason::ALL.iter().copied();
        (forwards.chain(reasons().map(Self::Audit))).chain(reasons().map(Self::Drop))
    }

    /// Its position in [`Verdict::all`].
    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Forward(reason) => reason as usize,
            Self::Audit(reason) => ForwardReason::ALL.len() + reason as usize,
            Self::Drop(reason) => {
                ForwardReason::ALL.len() + DropReason::ALL.len() + reason as usize
            }
        }
    }

    #[inline]
    pub fn forwards(self) -> bool {
        !matches!(self, Self::Drop(_))
    }

    /// The name of the forward or drop reason.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Forward(reason) => reason.as_str(),
            Self::Audit(reason) | Self::Drop(reason) => reason.as_str(),
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Forward(reason) => reason.meaning(),
            Self::Audit(reason) | Self::Drop(reason) => reason.meaning(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameResult {
    pub verdict: Verdict,
    /// The deciding rule, if policy was asked about this frame.
    pub rule: Option<RuleId>,
    /// Whether to send the frame's [reject](crate::build_reject) back where it came from.
    pub reject: bool,
}

impl FrameResult {
    /// The result for the first packet of a connection that policy gave `decision`.
    pub fn of(decision: Decision) -> Self {
        let verdict = match decision.cause {
            _ if decision.opens() => Verdict::Forward(ForwardReason::New),
            Cause::Rule(_) => Verdict::Drop(DropReason::Policy),
            Cause::EncryptedHttp(_) => Verdict::Drop(DropReason::EncryptedHttp),
            Cause::AmbiguousPath => Verdict::Drop(DropReason::AmbiguousRequest),
            Cause::RequestLimit => Verdict::Drop(DropReason::RequestLimit),
            Cause::UnknownPod => Verdict::Drop(DropReason::UnknownPod),
            Cause::Ambiguous => Verdict::Drop(DropReason::Ambiguous),
            Cause::NoBackends => Verdict::Drop(DropReason::NoBackends),
            Cause::ServiceLimit => Verdict::Drop(DropReason::ServiceLimit),
        };
        Self {
            rule: decision.rule(),
            ..verdict.into()
        }
    }

    /// The same result in audit mode, where a drop is only reported, unless a block caused it.
    pub(crate) fn audited(self) -> Self {
        match self.verdict {
            Verdict::Drop(reason) if reason != DropReason::Blocked => Self {
                rule: self.rule,
                ..Verdict::Audit(reason).into()
            },
            _ => self,
        }
    }
}

impl From<Verdict> for FrameResult {
    #[inline]
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            rule: None,
            reject: false,
        }
    }
}

impl From<ForwardReason> for FrameResult {
    #[inline]
    fn from(reason: ForwardReason) -> Self {
        Verdict::Forward(reason).into()
    }
}

impl From<DropReason> for FrameResult {
    #[inline]
    fn from(reason: DropReason) -> Self {
        Verdict::Drop(reason).into()
    }
}
