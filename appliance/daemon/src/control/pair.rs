//! Both ends of the connections that carry a pair's flows.
//!
//! After the first line they are binary, and the two ends take turns. So neither reads ahead, and
//! the slower one sets the pace.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::server::{Answer, Failure, Services};
use super::{Client, ClientError, Command};
use crate::flows::{SideNames, Translation};
use crate::pair::{Batch, Inflow, Outflow, Pair};

/// How long either end waits for the other's turn.
const PATIENCE: Duration = Duration::from_secs(30);
const TURN: [u8; 1] = [b'\n'];

impl Services<'_, '_> {
    pub(super) fn pair(&self) -> Result<&Pair, Failure> {
        let remedy = "this picket is not one of a pair: set `paired = true` in picket.toml";
        (self.sources.pair).ok_or_else(|| Failure::Refused(remedy.into()))
    }

    pub(super) fn outflow(&self, answer: &mut Answer) -> Result<(), Failure> {
        let (pair, crew) = (self.pair()?, self.sources.crew);
        let mut outflow = Outflow::begin(pair, self.sources.tap, crew.posts.len());
        answer.item(self.sides)?;
        let mut stream = answer.go_binary(PATIENCE)?;
        loop {
            stream.read_exact(&mut [0])?;
            let batch = outflow.next_batch().map_err(io::Error::other);
            let batch = batch.inspect_err(|why| log::warn!("the standby must copy again: {why}"));
            batch?.write(stream)?;
        }
    }

    pub(super) fn inflow(
        &self,
        sides: &SideNames,
        is_mirror: bool,
        answer: &mut Answer,
    ) -> Result<(), Failure> {
        let translation = Translation::new(sides, self.sides);
        let mut inflow = Inflow::begin(self.pair()?, self.tables, translation, is_mirror);
        answer.item(&())?;
        let mut stream = answer.go_binary(PATIENCE)?;
        loop {
            let batch = Batch::read(stream)?;
            let applied = inflow.apply(&batch, &self.sources.policy.snapshot());
            applied
                .map_err(|why| io::Error::other(why.to_string()))
                .inspect_err(|why| {
                    log::warn!("the other box's flows must be copied again: {why}")
                })?;
            stream.write_all(&TURN)?;
        }
    }
}

/// A daemon's flows.
pub struct Outlet {
    pub sides: SideNames,
    stream: UnixStream,
}

impl Outlet {
    pub fn open(client: &Client) -> Result<Self, ClientError> {
        let (sides, stream) = client.begin(Command::Outflow, PATIENCE)?;
        Ok(Self { sides, stream })
    }

    /// It waits a fraction of a second at most, and may be empty.
    pub fn next_batch(&mut self) -> Result<Batch, ClientError> {
        let batch = (self.stream.write_all(&TURN)).and_then(|()| Batch::read(&self.stream));
        batch.map_err(|_| ClientError::HungUp)
    }
}

/// The way into a daemon's tables. A standby is in step only while this is open.
pub struct Intake(UnixStream);

impl Intake {
    /// `sides` are the sender's. A `mirror` takes the place of the flows that the daemon has.
    pub fn open(client: &Client, sides: SideNames, mirror: bool) -> Result<Self, ClientError> {
        let ((), stream) = client.begin(Command::Inflow { sides, mirror }, PATIENCE)?;
        Ok(Self(stream))
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<(), ClientError> {
        let applied = (batch.write(&self.0)).and_then(|()| self.0.read_exact(&mut [0]));
        applied.map_err(|_| ClientError::HungUp)
    }
}
