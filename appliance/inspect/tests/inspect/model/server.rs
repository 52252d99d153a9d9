//! The requests that a lenient server finds in a stream. HPACK is read by `fluke-hpack`, and a
//! ClientHello by `rustls`.

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Each is `METHOD /path`, or `TLS name`.
pub fn requests(stream: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    let skipped = stream.iter().take_while(|it| b"\r\n".contains(it)).count();
    _ = match stream[skipped..].strip_prefix(PREFACE) {
        Some(frames) => http2(frames, &mut found),
        None if stream.first() == Some(&22) => tls(stream, &mut found),
        None => http1(stream, &mut found),
    };
    found
}

/// A line ends at LF, with or without a CR.
fn line(rest: &mut &[u8]) -> Option<String> {
    let end = rest.iter().position(|byte| *byte == b'\n')?;
    let line = rest.split_off(..=end)?.trim_ascii_end();
    Some(String::from_utf8_lossy(line).into_owned())
}

/// It takes a line without a version as HTTP/0.9, spaces before a colon, a sign in a length, and
/// the last of several framings.
fn http1(mut rest: &[u8], found: &mut Vec<String>) -> Option<()> {
    loop {
        let first = line(&mut rest)?;
        let words: Vec<_> = first.split_ascii_whitespace().collect();
        let request = match words[..] {
            [] => continue,
            [_] => return None,
            [method, target, ..] => format!("{method} {}", target.split('?').next()?),
        };
        let mut length = Some(0);
        while words.len() > 2
            && let header = line(&mut rest)?.to_ascii_lowercase()
            && !header.is_empty()
        {
            match header
                .split_once(':')
                .map(|(name, it)| (name.trim(), it.trim()))
            {
                Some(("content-length", value)) => length = Some(value.parse().unwrap_or(0)),
                Some(("transfer-encoding", value)) if value.contains("chunked") => length = None,
                _ => {}
            }
        }
        found.push(request);
        match length {
            Some(length) => _ = rest.split_off(..length)?,
            None => chunks(&mut rest)?,
        }
    }
}

fn chunks(rest: &mut &[u8]) -> Option<()> {
    loop {
        match usize::from_str_radix(line(rest)?.split(';').next()?.trim(), 16).ok()? {
            0 => break,
            size => _ = rest.split_off(..size)?,
        }
        line(rest)?;
    }
    while !line(rest)?.is_empty() {}
    Some(())
}

/// It takes any header block that has a path as a request.
fn http2(mut rest: &[u8], found: &mut Vec<String>) -> Option<()> {
    let (mut decoder, mut block) = (fluke_hpack::Decoder::new(), Vec::new());
    loop {
        let header = rest.split_off(..9)?;
        let len = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
        let (kind, flags, mut payload) = (header[3], header[4], rest.split_off(..len)?);
        if kind == 1 && flags & 0x8 != 0 {
            let padding = usize::from(*payload.split_off_first()?);
            payload = &payload[..payload.len().checked_sub(padding)?];
        }
        if kind == 1 && flags & 0x20 != 0 {
            payload.split_off(..5)?;
        }
        if kind != 1 && kind != 9 {
            continue;
        }
        block.extend_from_slice(payload);
        if flags & 0x4 != 0 {
            let fields = decoder.decode(&std::mem::take(&mut block)).ok()?;
            let values = |wanted: &'static [u8]| {
                let fields = fields.iter().filter(move |(name, _)| name == wanted);
                fields.map(|(_, value)| String::from_utf8_lossy(value))
            };
            let method = values(b":method").next().unwrap_or_default();
            for path in values(b":path") {
                found.push(format!("{method} {}", path.split('?').next()?));
            }
        }
    }
}

fn tls(mut rest: &[u8], found: &mut Vec<String>) -> Option<()> {
    let mut acceptor = rustls::server::Acceptor::default();
    while acceptor.read_tls(&mut rest).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            found.push(format!("TLS {}", accepted.client_hello().server_name()?));
            break;
        }
    }
    Some(())
}
