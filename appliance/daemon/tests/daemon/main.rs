//! The daemon as a library. `pcap-tests` has the live tests of the binary.

mod config;
mod heap;
mod live;
