//! One worker's sockets and free buffers. It receives and sends frames, and the engine judges them.

mod forward;
mod frame;
mod sink;
mod transmit;

pub use self::frame::EngineFrame;
pub use self::transmit::{BUDGET, WorkerIo};
