//! One inspected connection: which of its segments may pass.

use crate::context::{Assembly, Judge, require};
use crate::ending::Ending;
use crate::handshake::Handshake;
use crate::pool::Chain;
use crate::reader::Reader;
use crate::segment::offset_of;
use crate::tls::judge_name;
use crate::unacknowledged::Unacknowledged;
use crate::{Refusal, Segment, Workspace};

/// TCP's largest window. Data further ahead of the server could wrap around onto bytes that it lacks.
const MAX_IN_FLIGHT: i64 = 1 << 30;

/// Offsets count the client's bytes from zero. A stream must always be used with the same
/// [`Workspace`], and [released](Stream::release) at its end. Resets are only [noted](Stream::note_reset).
#[derive(Debug)]
pub struct Stream {
    account: usize,
    handshake: Handshake,
    ending: Ending,
    /// The offset of the next byte to read. Every byte before it was read, or is part of a body.
    next: i64,
    /// The offset after the last byte that has passed.
    passed: i64,
    acked: i64,
    reader: Reader,
    /// The pieces of an incomplete head, or the server name of an encrypted stream.
    pieces: Chain,
    unacknowledged: Unacknowledged,
}

impl Stream {
    /// A stream whose SYN has the sequence number `seq`, and whose buffers are charged to `account`.
    /// That SYN must be its first segment.
    pub fn new(seq: u32, account: usize) -> Self {
        Self {
            account,
            handshake: Handshake::new(seq.wrapping_add(1)),
            ending: Ending::default(),
            next: 0,
            passed: 0,
            acked: 0,
            reader: Reader::default(),
            pieces: Chain::default(),
            unacknowledged: Unacknowledged::default(),
        }
    }

    /// Gives back its buffers, and forgets what it has read.
    pub fn release(&mut self, workspace: &mut Workspace) {
        let mut pool = workspace.pool.lease(self.account);
        pool.clear(&mut self.pieces);
        self.unacknowledged.clear(&mut pool);
        self.reader.release(&mut pool);
        (self.next, self.passed, self.acked) = (0, 0, 0);
        (self.unacknowledged, self.ending) = Default::default();
    }

    /// Records that a reset has passed which its receiver may accept.
    pub fn note_reset(&mut self) {
        self.ending.is_reset = true;
    }

    /// Decides a segment from the client. `judge` is called for each request that it completes, and
    /// says whether that may pass.
    #[inline]
    pub fn client_sends(
        &mut self,
        segment: &Segment<'_>,
        workspace: &mut Workspace,
        judge: &mut Judge<'_>,
    ) -> Result<(), Refusal> {
        // A server may take an urgent byte out of the stream.
        require(!segment.is_urgent || self.reader.is_opaque() && self.unacknowledged.is_empty())?;
        if segment.is_syn {
            return self.client_syn(segment, workspace, judge);
        }
        self.handshake.on_client_ack(segment)?;
        if segment.len == 0 && !segment.is_fin {
            return Ok(());
        }
        let start = offset_of(segment.seq, self.handshake.origin, self.passed);
        self.client_data(start, segment, workspace, judge)
    }

    /// Data in a SYN passes only as whole HTTP/1 requests. A SYN-ACK that acknowledges it could
    /// also be the answer to another SYN, whose stream starts where the data ends, and only then
    /// do both readings agree. A client whose SYN is dropped sends it again without data.
    fn client_syn(
        &mut self,
        syn: &Segment<'_>,
        workspace: &mut Workspace,
        judge: &mut Judge<'_>,
    ) -> Result<(), Refusal> {
        self.handshake.on_client_syn();
        if syn.len == 0 {
            return Ok(());
        }
        if syn.seq.wrapping_add(1) != self.handshake.origin {
            return Err(Refusal::Early);
        }
        if syn.len == self.handshake.syn_len && self.acked == 0 {
            return self.client_data(0, syn, workspace, judge);
        }
        if self.passed > 0 || !self.handshake.is_unanswered() {
            return Err(Refusal::Early);
        }
        self.client_data(0, syn, workspace, judge)?;
        if !self.reader.is_between_requests() || self.next != self.passed {
            self.release(workspace);
            return Err(Refusal::Early);
        }
        self.handshake.syn_len = syn.len;
        Ok(())
    }

    #[inline]
    fn client_data(
        &mut self,
        start: i64,
        segment: &Segment<'_>,
        workspace: &mut Workspace,
        judge: &mut Judge<'_>,
    ) -> Result<(), Refusal> {
        let end = start + i64::from(segment.len);
        if segment.len > 0 {
            self.ending.check_data(end > self.passed)?;
        }
        if start > self.next && !self.reader.is_opaque() || end - self.acked > MAX_IN_FLIGHT {
            return Err(Refusal::Early);
        }
        let pool = workspace.pool.lease(self.account);
        let repeated = (start.max(self.acked), end);
        (self.unacknowledged).compare(repeated, (start, segment.payload), &pool)?;
        if end > self.next && !self.reader.is_opaque() {
            self.read(start, segment, workspace, judge)?;
        }
        if segment.is_fin && end >= self.acked {
            // Some servers take the end of the stream for the end of a head.
            require(end >= self.passed && !self.reader.is_in_head())?;
            self.ending.has_client_fin = true;
        }
        self.passed = self.passed.max(end);
        Ok(())
    }

    /// Reads the part of `segment` from `self.next` on.
    fn read(
        &mut self,
        start: i64,
        segment: &Segment<'_>,
        workspace: &mut Workspace,
        judge: &mut Judge<'_>,
    ) -> Result<(), Refusal> {
        let unread = |next: i64| match segment.payload.get((next - start) as usize..) {
            Some(data @ [_, ..]) => Ok(data),
            _ => Err(Refusal::Truncated),
        };
        if self.unacknowledged.is_full() || self.reader.is_ahead_of_switch(unread(self.next)?[0]) {
            return Err(Refusal::Early);
        }
        let decoder = &mut workspace.decoder;
        decoder.begin_segment(segment.payload.len());
        let mut head = Assembly {
            pool: &mut workspace.pool.lease(self.account),
            pieces: &mut self.pieces,
            joined: &mut workspace.joined,
        };
        while self.next < start + i64::from(segment.len) && !self.reader.is_opaque() {
            let data = unread(self.next)?;
            let progress = self.reader.read(data, &mut head, decoder, judge)?;
            (self.unacknowledged).add(self.next, &data[..progress.read], head.pool)?;
            self.next += progress.read as i64 + progress.skip.cast_signed();
        }
        self.reader.end_segment(decoder, head.pool)
    }

    /// Decides a segment from the server.
    #[inline]
    pub fn server_sends(
        &mut self,
        segment: &Segment<'_>,
        workspace: &mut Workspace,
    ) -> Result<(), Refusal> {
        let Some(ack) = segment.ack else {
            return Ok(());
        };
        if segment.is_syn {
            if self.handshake.on_syn_ack(segment, ack)? {
                self.release(workspace);
            }
        } else {
            let acked = offset_of(ack, self.handshake.origin, self.passed);
            // The one byte more is a FIN.
            let is_possible = acked <= self.passed + 1;
            if !is_possible && self.handshake.is_confirmed() && !self.reader.is_opaque() {
                return Err(Refusal::LostPosition);
            }
            self.ending.has_server_fin |= segment.is_fin;
            self.ending.is_client_fin_acked |= self.ending.has_client_fin && acked > self.passed;
            if !is_possible || acked < 0 || !self.handshake.on_server_ack() {
                return Ok(());
            }
            if acked > self.acked {
                self.acked = acked.min(self.passed);
                let mut pool = workspace.pool.lease(self.account);
                self.unacknowledged.acknowledge(self.acked, &mut pool);
            }
        }
        match segment.len {
            0 => Ok(()),
            _ => (self.reader).read_response(segment, self.handshake.server_origin()),
        }
    }

    /// Judges the server name of an encrypted stream again, since no later request will be seen.
    pub fn judge_again(
        &self,
        workspace: &mut Workspace,
        judge: &mut Judge<'_>,
    ) -> Result<(), Refusal> {
        if !matches!(self.reader, Reader::Encrypted) {
            return Ok(());
        }
        let name = &mut workspace.joined;
        workspace.pool.lease(self.account).copy(&self.pieces, name);
        judge_name(name, judge)
    }
}
