//! Carries events from the workers to the flow log, the traffic record, `picket monitor` and `picket capture`.
//!
//! Each worker's observer copies the wanted events into wait-free rings. The [`EventDispatcher`]
//! thread merges them by time, resolves addresses and rules to names, and offers each event to the
//! subscribers. No thread waits for another: an event that does not fit is counted as lost.

mod dispatcher;
mod flow_log;

pub use self::dispatcher::EventDispatcher;
pub use self::flow_log::{FlowLog, LogCounts};
