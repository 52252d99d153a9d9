//! A flow's phase, which sets its idle timeout and whether it may be evicted.

use crate::settings::Timeouts;

picket_model::keywords! {
    /// Each protocol's phases are listed in the order in which a flow goes through them.
    pub enum Phase {
        TcpOpening = "opening",
        TcpEstablished = "established",
        TcpHalfClosed = "half-closed",
        TcpClosing = "closing",
        TcpTimeWait = "time-wait",
        TcpReset = "reset",
        UdpUnanswered = "udp-unanswered",
        /// One exchange, like a DNS query.
        UdpAnswered = "udp-answered",
        UdpStream = "udp-stream",
        SctpOpening = "sctp-opening",
        SctpEstablished = "sctp-established",
        SctpClosed = "sctp-closed",
        IcmpUnanswered = "icmp-unanswered",
        IcmpAnswered = "icmp-answered",
        OtherUnanswered = "other-unanswered",
        OtherAnswered = "other-answered",
    }
}

impl Phase {
    pub(crate) fn timeout(self, timeouts: &Timeouts) -> u32 {
        let seconds = match self {
            Self::TcpOpening => timeouts.tcp_opening,
            Self::TcpEstablished => timeouts.tcp_established,
            Self::TcpHalfClosed => timeouts.tcp_half_closed,
            Self::TcpClosing => timeouts.tcp_closing,
            Self::TcpTimeWait => timeouts.tcp_time_wait,
            Self::TcpReset => timeouts.tcp_reset,
            Self::UdpUnanswered => timeouts.udp_unanswered,
            Self::UdpAnswered => timeouts.udp_answered,
            Self::UdpStream => timeouts.udp_stream,
            Self::SctpOpening => timeouts.sctp_opening,
            Self::SctpEstablished => timeouts.sctp_established,
            Self::SctpClosed => timeouts.sctp_closed,
            Self::IcmpUnanswered | Self::IcmpAnswered => timeouts.icmp,
            Self::OtherUnanswered | Self::OtherAnswered => timeouts.other,
        };
        seconds.0
    }

    /// Whether the connection is over, so that its ports may start another.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::TcpTimeWait | Self::TcpReset | Self::SctpClosed)
    }

    /// Whether the flow can be evicted without breaking a working connection.
    pub(crate) fn is_evictable(self) -> bool {
        self.is_finished()
            || matches!(
                self,
                Self::TcpOpening
                    | Self::UdpUnanswered
                    | Self::SctpOpening
                    | Self::IcmpUnanswered
                    | Self::OtherUnanswered
            )
    }
}
