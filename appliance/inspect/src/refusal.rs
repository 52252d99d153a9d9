//! Why a segment may not pass.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The segment cannot be read yet. The stream is unharmed, and the sender will retransmit.
    Early,
    /// The segment has data, and an end has reset the connection. Every refusal below this one ends
    /// the stream.
    Reset,
    /// The caller's judge denied a request.
    Denied,
    /// Neither HTTP/1.x, HTTP/2 nor TLS.
    UnknownProtocol,
    /// Malformed, or servers could read it in more than one way.
    Ambiguous,
    /// A retransmission differs from what was read.
    Changed,
    /// A head, its number of headers, or an HPACK table is over its limit.
    TooLarge,
    /// The account has used its share of the pool.
    NoBuffers,
    /// The server is at a place in the stream that was never seen here.
    LostPosition,
    /// Bytes that must be read were not captured.
    Truncated,
}
