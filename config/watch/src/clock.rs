//! Wall-clock time, as tokens, certificates and Prometheus count it.

/// Seconds since 1970.
pub type UnixTime = i64;

pub fn now() -> UnixTime {
    jiff::Timestamp::now().as_second()
}
