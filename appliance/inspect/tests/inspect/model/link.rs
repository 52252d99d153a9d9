//! A client's segments on their way to the server's receive queue.

use picket_inspect::{Refusal, Segment, Stream, Workspace};
use picket_policy::Request;

/// The sequence numbers wrap within the first request.
pub const CLIENT_ISN: u32 = u32::MAX - 20;
pub const SERVER_ISN: u32 = 7000;

pub fn is_secret(request: &str) -> bool {
    (request.split(' ')).any(|word| word.trim_start_matches('/').starts_with("secret"))
}

pub struct Link {
    pub stream: Stream,
    pub workspace: Workspace,
    /// Each request that was judged: `METHOD /path host`, or `TLS name`.
    pub judged: Vec<String>,
    /// How far the client and the server have sent.
    pub sent: [usize; 2],
    /// The server's receive queue.
    queue: Vec<Option<u8>>,
    /// How much of it is in order.
    delivered: usize,
    /// Whether a second copy of a byte beyond a gap replaces the first.
    pub prefers_last_copy: bool,
}

impl Link {
    /// Before the SYN.
    pub fn closed(buffers: usize) -> Self {
        Self {
            stream: Stream::new(CLIENT_ISN, 0),
            workspace: Workspace::new(buffers, 1, 100),
            judged: Vec::new(),
            sent: [0, 0],
            queue: Vec::new(),
            delivered: 0,
            prefers_last_copy: false,
        }
    }

    pub fn open() -> Self {
        let mut link = Self::closed(4096);
        assert_eq!(link.syn(CLIENT_ISN, b""), Ok(()));
        assert_eq!(link.syn_ack(SERVER_ISN, CLIENT_ISN.wrapping_add(1)), Ok(()));
        assert_eq!(link.send(b""), Ok(()));
        link
    }

    pub fn syn(&mut self, seq: u32, payload: &[u8]) -> Result<(), Refusal> {
        self.inspect(Segment {
            seq,
            ack: None,
            is_syn: true,
            ..self.segment(0, payload)
        })
    }

    pub fn syn_ack(&mut self, seq: u32, ack: u32) -> Result<(), Refusal> {
        let segment = Segment {
            seq,
            ack: Some(ack),
            is_syn: true,
            ..Segment::default()
        };
        self.stream.server_sends(&segment, &mut self.workspace)
    }

    /// The client's segment that has `payload` at offset `at`.
    pub fn segment<'a>(&self, at: usize, payload: &'a [u8]) -> Segment<'a> {
        Segment {
            seq: CLIENT_ISN.wrapping_add(1 + at as u32),
            ack: Some(SERVER_ISN + 1 + self.sent[1] as u32),
            len: payload.len() as u32,
            payload,
            ..Segment::default()
        }
    }

    /// Inspects a segment that will not reach the server.
    pub fn inspect(&mut self, segment: Segment<'_>) -> Result<(), Refusal> {
        let judge = &mut |request: &Request<'_>| {
            let words = match request {
                Request::Http(http) => [Some(http.method), Some(http.path), http.host],
                Request::Tls { server_name } => [Some(&b"TLS"[..]), *server_name, None],
            };
            let words: Vec<_> = words.into_iter().flatten().collect();
            let text = String::from_utf8_lossy(&words.join(&b' ')).into_owned();
            let is_allowed = !is_secret(&text);
            self.judged.push(text);
            is_allowed
        };
        (self.stream).client_sends(&segment, &mut self.workspace, judge)
    }

    pub fn send_at(&mut self, at: usize, payload: &[u8]) -> Result<(), Refusal> {
        self.inspect(self.segment(at, payload))?;
        let end = at + payload.len();
        self.queue.resize(self.queue.len().max(end), None);
        for (at, byte) in (at..).zip(payload) {
            if at >= self.delivered && (self.prefers_last_copy || self.queue[at].is_none()) {
                self.queue[at] = Some(*byte);
            }
        }
        self.delivered += self.queue[self.delivered..]
            .iter()
            .map_while(|it| *it)
            .count();
        self.sent[0] = self.sent[0].max(end);
        Ok(())
    }

    pub fn send(&mut self, payload: &[u8]) -> Result<(), Refusal> {
        self.send_at(self.sent[0], payload)
    }

    /// The server sends `payload`, and acknowledges what it has in order.
    pub fn answer(&mut self, payload: &[u8]) -> Result<(), Refusal> {
        let segment = Segment {
            seq: SERVER_ISN + 1 + self.sent[1] as u32,
            ack: Some(CLIENT_ISN.wrapping_add(1 + self.delivered as u32)),
            len: payload.len() as u32,
            payload,
            ..Segment::default()
        };
        self.stream.server_sends(&segment, &mut self.workspace)?;
        self.sent[1] += payload.len();
        Ok(())
    }

    pub fn delivered_len(&self) -> usize {
        self.delivered
    }

    /// What the server's application has read.
    pub fn delivered(&self) -> Vec<u8> {
        self.queue.iter().map_while(|it| *it).collect()
    }

    /// Checks that the server has no denied request, and that no buffer leaks.
    pub fn finish(mut self) {
        let requests = super::server::requests(&self.delivered());
        assert!(!requests.iter().any(|it| is_secret(it)), "{requests:?}");
        self.stream.release(&mut self.workspace);
        assert_eq!(self.workspace.buffers_used(), 0);
    }
}
