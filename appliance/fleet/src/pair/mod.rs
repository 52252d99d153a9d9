//! This box's half of an active and standby pair.
//!
//! The [`steward`] tells the daemon what keepalived decided, and tells keepalived whether the daemon
//! is fit. The [`source`] gives this box's flows to the other, and the [`sink`] takes the other's. A
//! wire also has a [`guard`], which relies on the [`lease`] and on the [`witness`].

mod exchange;
mod guard;
mod lease;
mod seal;
mod sink;
mod source;
mod steward;
mod witness;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use picket_control::reports::{PairStatus, Role};
use picket_control::{Client, Monotonic};

use self::seal::Seal;
use self::steward::Steward;
use crate::Config;
use crate::config::{self, Member, Token};
use crate::job;
use crate::lock::lock;
use crate::metrics::Metrics;

/// What the jobs share.
struct Pair {
    config: Arc<Config>,
    name: Token,
    peer: Token,
    daemon: Client,
    seal: Seal,
    metrics: Metrics,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    /// `None` while the daemon does not answer.
    status: Option<PairStatus>,
    /// When this box was last active, until the other has every flow from that time.
    unshared: Option<Monotonic>,
    /// When the other box last said that it was ready to take over.
    standby_ready: Option<Monotonic>,
    /// When the last renewal of the lease that succeeded was sent.
    leased: Option<Monotonic>,
}

impl State {
    fn is_active(&self) -> bool {
        (self.status.as_ref()).is_some_and(|status| status.role == Role::Active)
    }
}

impl Pair {
    fn state(&self) -> State {
        lock(&self.state).clone()
    }
}

pub fn start(
    config: &Arc<Config>,
    member: &Member,
    settings: &config::Pair,
    metrics: &Metrics,
) -> Result<()> {
    let pair = Arc::new(Pair {
        config: config.clone(),
        name: member.name.clone(),
        peer: settings.peer.clone(),
        daemon: member.daemon(),
        seal: Seal::read(&settings.key_file)?,
        metrics: metrics.clone(),
        state: Mutex::default(),
    });
    let steward = Steward::new(pair.clone(), settings)?;
    job::start("steward", async || steward.run())?;
    if let Some(wire) = settings.wire {
        let pair = pair.clone();
        job::start("lease", async move || lease::run(&pair, wire.term()).await)?;
    }
    let other = pair.clone();
    job::start("source", async move || source::run(&other).await)?;
    job::start("sink", async move || sink::run(&pair).await)
}
