//! Checks a decoded header block, and judges the request in it (RFC 9113, 8.2 and 8.3).
//!
//! A proxy behind the border may write the request out as HTTP/1, so whatever would read
//! differently there is refused.

use super::hpack::Decoder;
use crate::Refusal;
use crate::context::{Header, Judge, MAX_HEADERS, USUAL_HEADERS, is_token, require};
use crate::target::judge_http;

const PSEUDO_HEADERS: [&[u8]; 5] = [
    b":method",
    b":path",
    b":authority",
    b":scheme",
    b":protocol",
];

/// A block that does not open its stream must be trailers.
pub fn judge_block(
    decoder: &Decoder,
    opens_stream: bool,
    judge: &mut Judge<'_>,
) -> Result<(), Refusal> {
    match decoder.fields().len() <= USUAL_HEADERS {
        true => judge_with::<USUAL_HEADERS>(decoder, opens_stream, judge),
        false => judge_with::<MAX_HEADERS>(decoder, opens_stream, judge),
    }
}

#[inline(never)]
fn judge_with<const N: usize>(
    decoder: &Decoder,
    opens_stream: bool,
    judge: &mut Judge<'_>,
) -> Result<(), Refusal> {
    let mut pseudo = [None; PSEUDO_HEADERS.len()];
    let (mut headers, mut len): ([Header<'_>; N], _) = ([(&[], &[]); N], 0);
    for (name, value) in decoder.fields() {
        require(memchr::memchr3(0, b'\r', b'\n', value).is_none())?;
        if let Some(at) = PSEUDO_HEADERS.iter().position(|known| *known == name) {
            require(opens_stream && len == 0 && pseudo[at].replace(value).is_none())?;
            continue;
        }
        let is_in_name = |byte: &u8| is_token(*byte) && !byte.is_ascii_uppercase();
        require(!name.is_empty() && name.iter().all(is_in_name) && name != b"transfer-encoding")?;
        headers[len] = (name, value.trim_ascii());
        len += 1;
    }
    let [method, path, authority, scheme, _] = pseudo;
    let is_in_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    require(scheme.unwrap_or_default().iter().all(is_in_scheme))?;
    let (method, target) = match (method, path, authority) {
        _ if !opens_stream => return Ok(()),
        (Some(method), Some(path @ [b'/' | b'*', ..]), _) => (method, path),
        (Some(method @ b"CONNECT"), None, Some(authority)) => (method, authority),
        _ => return Err(Refusal::Ambiguous),
    };
    judge_http(method, target, authority, &headers[..len], judge)
}
