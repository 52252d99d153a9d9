//! The client's half of a connection: heads, and the bodies between them.

use super::chunks::Chunks;
use super::head::{Body, Scanner, check_request_line, judge_head};
use super::responses::Expected;
use crate::Refusal;
use crate::context::{Assembly, Judge, Progress, require};

/// The start of HTTP/2's preface, which has the form of a head (RFC 9113, 3.4).
const PREFACE_HEAD: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";

#[derive(Debug)]
enum Part {
    Between,
    /// After the CR of an empty line between requests.
    EmptyLine,
    Head(Scanner),
    Chunks(Chunks),
}

/// What the bytes that were just read completed.
pub enum Outcome {
    Nothing,
    Request(Expected),
    /// The first 18 bytes of HTTP/2's preface.
    Preface,
}

#[derive(Debug)]
pub struct Requests {
    part: Part,
    /// At the start of the connection, and once the server has agreed to `h2c`.
    pub may_start_http2: bool,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            part: Part::Between,
            may_start_http2: true,
        }
    }
}

impl Requests {
    /// Whether the next byte to be read starts a request.
    pub fn is_between(&self) -> bool {
        matches!(self.part, Part::Between)
    }

    pub fn is_in_head(&self) -> bool {
        matches!(self.part, Part::Head(_))
    }

    pub fn read(
        &mut self,
        data: &[u8],
        head: &mut Assembly<'_, '_>,
        judge: &mut Judge<'_>,
    ) -> Result<(Progress, Outcome), Refusal> {
        let progress = match &mut self.part {
            Part::Between if data[0] == b'\r' => {
                self.part = Part::EmptyLine;
                Progress::read(1)
            }
            Part::EmptyLine => {
                require(data[0] == b'\n')?;
                self.part = Part::Between;
                Progress::read(1)
            }
            Part::Chunks(chunks) => {
                let progress = chunks.read(data)?;
                if *chunks == Chunks::Done {
                    self.part = Part::Between;
                }
                progress
            }
            Part::Between => return self.read_head(Scanner::default(), data, head, judge),
            Part::Head(scanner) => {
                let scanner = std::mem::take(scanner);
                return self.read_head(scanner, data, head, judge);
            }
        };
        Ok((progress, Outcome::Nothing))
    }

    fn read_head(
        &mut self,
        mut scanner: Scanner,
        data: &[u8],
        head: &mut Assembly<'_, '_>,
        judge: &mut Judge<'_>,
    ) -> Result<(Progress, Outcome), Refusal> {
        let (is_first_piece, had_line) = (head.pieces.is_empty(), scanner.has_request_line);
        let end = scanner.find_end(data);
        let Ok(Some(read)) = end else {
            // The line is parsed at most twice, however many pieces it comes in.
            if is_first_piece || !had_line && (scanner.has_request_line || end.is_err()) {
                let start = head.with(data)?;
                if !(self.may_start_http2 && PREFACE_HEAD.starts_with(start)) {
                    check_request_line(start)?;
                }
            }
            end?;
            head.add(data)?;
            self.part = Part::Head(scanner);
            return Ok((Progress::read(data.len()), Outcome::Nothing));
        };
        let whole = head.with(&data[..read])?;
        let (body, outcome) = match std::mem::take(&mut self.may_start_http2) {
            true if whole == PREFACE_HEAD => (Body::Length(0), Outcome::Preface),
            _ => judge_head(whole, judge).map(|(body, it)| (body, Outcome::Request(it)))?,
        };
        head.clear();
        let skip;
        (self.part, skip) = match body {
            Body::Length(len) => (Part::Between, len),
            Body::Chunked => (Part::Chunks(Chunks::FirstDigit), 0),
        };
        Ok((Progress { read, skip }, outcome))
    }
}
