//! A request to be judged, and the ways in which a server may read it.

use arrayvec::ArrayVec;

/// What a client sends on an inspected flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Http(HttpRequest<'a>),
    /// A ClientHello. Everything after it is encrypted.
    Tls {
        server_name: Option<&'a [u8]>,
    },
}

/// The head of a request, as it was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HttpRequest<'a> {
    pub method: &'a [u8],
    /// The target without its scheme, authority and query.
    pub path: &'a [u8],
    /// The authority of an absolute target, or else the `:authority` or `Host` header.
    pub host: Option<&'a [u8]>,
    /// Names in any case, and values without the spaces around them.
    pub headers: &'a [(&'a [u8], &'a [u8])],
}

/// No head that picket reads can hold a longer path.
const MAX_PATH: usize = 64 << 10;
const MAX_METHOD: usize = 64;

/// A path that servers resolve in different ways.
pub(crate) struct AmbiguousPath;

impl Request<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Http(it) => {
                let headers = it.headers.iter().map(|(name, it)| name.len() + it.len());
                it.method.len()
                    + it.path.len()
                    + it.host.map_or(0, <[u8]>::len)
                    + headers.sum::<usize>()
            }
            Self::Tls { server_name } => server_name.map_or(0, <[u8]>::len),
        }
    }
}

impl HttpRequest<'_> {
    /// Calls `visit` with the request as a lenient server reads it: the path decoded and with its
    /// slashes merged, and the method in capitals. Returns `None` if that changes nothing.
    #[inline]
    pub(crate) fn normalized<T>(
        &self,
        visit: impl FnOnce(HttpRequest) -> T,
    ) -> Result<Option<T>, AmbiguousPath> {
        if self.path.len() > MAX_PATH || self.path.contains(&b'#') {
            return Err(AmbiguousPath);
        }
        let is_normal = !self.path.contains(&b'%')
            && !self.path.windows(2).any(|pair| pair == b"//")
            && !self.method.iter().any(u8::is_ascii_lowercase);
        match is_normal {
            true => check(self.path).map(|()| None),
            false => self.normalize(visit).map(Some),
        }
    }

    /// Kept out of line for the size of its buffer.
    #[inline(never)]
    fn normalize<T>(&self, visit: impl FnOnce(HttpRequest) -> T) -> Result<T, AmbiguousPath> {
        let mut path = ArrayVec::<u8, MAX_PATH>::new();
        path.extend(decode(self.path));
        check(&path)?;
        let capitals = self.method.iter().map(u8::to_ascii_uppercase);
        let capitals: ArrayVec<u8, MAX_METHOD> = capitals.take(MAX_METHOD).collect();
        let is_whole = capitals.len() == self.method.len();
        Ok(visit(HttpRequest {
            method: if is_whole { &capitals } else { self.method },
            path: &path,
            ..*self
        }))
    }
}

/// `path` with its percent-escapes decoded, and each run of slashes merged into one.
pub(crate) fn decode(mut path: &[u8]) -> impl Iterator<Item = u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|it| it as u8);
    let bytes = std::iter::from_fn(move || {
        let (byte, rest) = match path {
            [b'%', high, low, rest @ ..] => match digit(high).zip(digit(low)) {
                Some((high, low)) => (high << 4 | low, rest),
                None => (b'%', &path[1..]),
            },
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        path = rest;
        Some(byte)
    });
    let mut last = 0;
    bytes.filter(move |&byte| std::mem::replace(&mut last, byte) != b'/' || byte != b'/')
}

/// Refuses a decoded path with a dot segment, a backslash or a NUL. Servlet containers drop a
/// segment's parameters first, so `..;x` is a dot segment too.
fn check(path: &[u8]) -> Result<(), AmbiguousPath> {
    let is_dots = |segment: &[u8]| {
        matches!(
            segment,
            [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..]
        )
    };
    let is_ambiguous = path.iter().any(|byte| matches!(byte, b'\\' | 0))
        || path.split(|&byte| byte == b'/').any(is_dots);
    if is_ambiguous {
        Err(AmbiguousPath)
    } else {
        Ok(())
    }
}

/// A host or server name without its port and its final dot, which servers ignore.
pub(crate) fn bare_name(name: &[u8]) -> &[u8] {
    let digits = name.iter().rev().take_while(|it| it.is_ascii_digit());
    let name = (name[..name.len() - digits.count()].strip_suffix(b":")).unwrap_or(name);
    name.strip_suffix(b".").unwrap_or(name)
}
