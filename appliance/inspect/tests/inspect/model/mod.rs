//! A connection with a [`picket_inspect::Stream`] in the middle, and a server that shares no code
//! with it. The fuzz targets include this folder too.

pub mod fuzzing;
pub mod link;
pub mod server;
