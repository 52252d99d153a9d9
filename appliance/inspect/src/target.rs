//! Turns a request's method, target and headers into what policy judges.

use picket_policy::{HttpRequest, Request};

use crate::Refusal;
use crate::context::{Header, Judge, is_token, require};

/// Judges a request of any version of HTTP. `authority` is HTTP/2's `:authority`.
pub fn judge_http(
    method: &[u8],
    target: &[u8],
    authority: Option<&[u8]>,
    headers: &[Header<'_>],
    judge: &mut Judge<'_>,
) -> Result<(), Refusal> {
    require(!method.is_empty() && method.iter().copied().all(is_token))?;
    // Some servers end a target at `#`.
    require((target.iter()).all(|byte| *byte > b' ' && !matches!(byte, b'#' | 0x7f)))?;

    let (path, named) = split(method, target).ok_or(Refusal::Ambiguous)?;
    require(named.is_none() || authority.is_none() || named == authority)?;
    let mut hosts = (headers.iter())
        .filter(|(name, _)| name.eq_ignore_ascii_case(b"host"))
        .map(|(_, value)| *value);
    let in_header = hosts.next();
    require(hosts.all(|other| Some(other) == in_header))?;
    let host = named.or(authority).or(in_header);

    let mut judge_for = |host: Option<&[u8]>| {
        require(host.is_none_or(|host| host.iter().all(is_in_host)))?;
        let request = Request::Http(HttpRequest {
            method,
            path,
            host,
            headers,
        });
        judge(&request).then_some(()).ok_or(Refusal::Denied)
    };
    judge_for(host)?;
    // The target's host overrides the header (RFC 9112, 3.2.2), but not in every server.
    match in_header {
        Some(_) if in_header != host => judge_for(in_header),
        _ => Ok(()),
    }
}

/// Servers differ on where a host with one of the other bytes starts and ends.
fn is_in_host(byte: &u8) -> bool {
    *byte > b' ' && !b"@/\\?#,".contains(byte)
}

/// The path without its query, and the host if the target names one (RFC 9112, 3.2).
fn split<'a>(method: &[u8], target: &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let before_query = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
    match before_query {
        [b'/', ..] => return Some((before_query, None)),
        b"*" => return (method == b"OPTIONS").then_some((before_query, None)),
        _ if method == b"CONNECT" => return Some((&[], Some(target))),
        _ => {}
    }
    let rest = [&b"http://"[..], b"https://"].iter().find_map(|scheme| {
        let (start, rest) = before_query.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    })?;
    let (host, path) = rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()));
    let path = if path.is_empty() { b"/" } else { path };
    (!host.is_empty()).then_some((path, Some(host)))
}
