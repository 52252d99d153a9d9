//! A request's head: where it ends, and what it says about the bytes after it.

use httparse::{EMPTY_HEADER, Status};

use super::responses::{Expected, decimal};
use crate::Refusal;
use crate::context::{Header, Judge, MAX_HEADERS, USUAL_HEADERS, require};
use crate::target::judge_http;

/// Looks for the empty line that ends a head. It refuses at once whatever a lenient server could
/// take for that line: a bare CR or LF, or a line that starts with a space.
#[derive(Debug, Default)]
pub struct Scanner {
    is_after_cr: bool,
    line_has_text: bool,
    pub has_request_line: bool,
}

impl Scanner {
    /// How many bytes of `data` complete the head, if it ends there.
    pub fn find_end(&mut self, data: &[u8]) -> Result<Option<usize>, Refusal> {
        let mut at = 0;
        while let Some(&byte) = data.get(at) {
            at += 1;
            require(self.is_after_cr == (byte == b'\n'))?;
            self.is_after_cr = byte == b'\r';
            match byte {
                b'\r' => {}
                b'\n' if !self.line_has_text => return Ok(Some(at)),
                b'\n' => (self.line_has_text, self.has_request_line) = (false, true),
                _ => {
                    require(self.line_has_text || byte > b' ')?;
                    self.line_has_text = true;
                    let rest = &data[at..];
                    at += memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
                }
            }
        }
        Ok(None)
    }
}

/// Checks as much of the request line as `start` holds. A server answers a line without a version
/// at once, as HTTP/0.9, so this cannot wait for the end of the head.
pub fn check_request_line(start: &[u8]) -> Result<(), Refusal> {
    let line = &start[..memchr::memchr(b'\n', start).map_or(start.len(), |at| at + 1)];
    let parsed = httparse::Request::new(&mut []).parse(line);
    parsed.map(drop).map_err(|_| Refusal::UnknownProtocol)
}

pub enum Body {
    Length(u64),
    Chunked,
}

/// Parses and judges a whole head.
pub fn judge_head(head: &[u8], judge: &mut Judge<'_>) -> Result<(Body, Expected), Refusal> {
    match judge_with::<USUAL_HEADERS>(head, judge) {
        Err(Refusal::TooLarge) => judge_with::<MAX_HEADERS>(head, judge),
        result => result,
    }
}

#[inline(never)]
fn judge_with<const N: usize>(
    head: &[u8],
    judge: &mut Judge<'_>,
) -> Result<(Body, Expected), Refusal> {
    let mut parsed = [EMPTY_HEADER; N];
    let mut request = httparse::Request::new(&mut parsed);
    match request.parse(head) {
        Ok(Status::Complete(len)) if len == head.len() => {}
        Err(httparse::Error::TooManyHeaders) => return Err(Refusal::TooLarge),
        _ => return check_request_line(head).and(Err(Refusal::Ambiguous)),
    }
    let mut headers: [Header<'_>; N] = [(&[], &[]); N];
    for (header, parsed) in headers.iter_mut().zip(&*request.headers) {
        *header = (parsed.name.as_bytes(), parsed.value);
    }
    let headers = &headers[..request.headers.len()];
    let [method, target] = [request.method, request.path].map(|it| it.unwrap_or("").as_bytes());
    // Servers differ on whether the answer to `head` has a body, in which a `101` could hide.
    require(method == b"HEAD" || !method.eq_ignore_ascii_case(b"HEAD"))?;
    let body = body(headers, request.version == Some(1))?;
    judge_http(method, target, None, headers, judge)?;
    Ok((body, Expected::of(method, headers)))
}

/// RFC 9112, 6.3, without any of the cases that it leaves to the server.
fn body(headers: &[Header<'_>], knows_chunks: bool) -> Result<Body, Refusal> {
    let (mut length, mut is_chunked) = (None, false);
    for (name, value) in headers {
        if name.eq_ignore_ascii_case(b"content-length") {
            let this = decimal(value).ok_or(Refusal::Ambiguous)?;
            require(length.replace(this).is_none_or(|other| other == this))?;
        } else if name.eq_ignore_ascii_case(b"transfer-encoding") {
            require(knows_chunks && !is_chunked && value.eq_ignore_ascii_case(b"chunked"))?;
            is_chunked = true;
        }
    }
    match is_chunked {
        true => require(length.is_none()).map(|()| Body::Chunked),
        false => Ok(Body::Length(length.unwrap_or(0))),
    }
}
