//! The packet path: all the code that runs on a worker's thread, apart from the engine.
//!
//! Once it has reported ready, a worker takes no lock, allocates nothing and formats no text.

mod changes;
mod io;
mod layout;
mod mailbox;
mod observer;
mod routing;
mod unjudged;
mod worker;
mod workers;

pub use self::changes::ChangeReporter;
pub use self::io::WorkerIo;
pub use self::layout::QueueLayout;
pub use self::mailbox::FlowMailbox;
pub use self::observer::Observer;
pub use self::routing::{Router, Routing};
pub use self::unjudged::Unjudged;
pub use self::worker::{WorkerContext, WorkerInit};
pub use self::workers::Workers;
