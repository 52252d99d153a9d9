//! Policies on disk: as `export` writes them, and as people do.

mod by_hand;
mod exported;
mod large;
mod requests;
