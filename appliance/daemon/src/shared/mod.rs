//! The state that the daemon's threads share, and the messages that they send each other.
//!
//! Workers use only the atomics, the rings and [`SharedPolicy::active`]. The locks here are for the
//! other threads.

mod active_policy;
mod block_store;
mod bypass;
mod event_bus;
mod event_messages;
mod event_ring;
mod flow_messages;
mod freshness;
mod pair;
mod policy;
mod ports;
mod shares;
mod status;
mod stop;
mod unwanted_flows;

pub use self::active_policy::ActivePolicy;
pub use self::block_store::BlockStore;
pub use self::bypass::BypassStatus;
pub use self::event_bus::{EventBus, Interest, Subscription, Topics};
pub use self::event_messages::{FrameHead, Losses, Observation, RawEvent, kind_of};
pub use self::event_ring::{EventConsumer, EventProducer, event_ring};
pub use self::flow_messages::{
    CHANGES, EditResult, FlowChange, FlowEdit, FlowReply, FlowRequest, REPLIES, REQUESTS, Resync,
    SavedFlows,
};
pub use self::freshness::Freshness;
pub use self::pair::{Pair, Replica};
pub use self::policy::{ReloadCommand, SharedPolicy, Summary};
pub use self::ports::{ActiveNics, MAX_NICS, NicStatus, PortStatus, StallCounts};
pub use self::shares::Shares;
pub use self::status::WorkerStatus;
pub use self::stop::StopSignal;
