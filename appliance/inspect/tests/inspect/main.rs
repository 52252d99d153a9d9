//! Streams, segment by segment. In all of them the judge denies whatever starts with `secret`.

mod http1;
mod http2;
mod model;
mod property;
mod segments;
mod tls;
