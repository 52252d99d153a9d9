//! Reads clusters from manifest files, folders, standard input and text.
//!
//! A cluster without policies allows everything, so input that may have lost its policies is an
//! error: an empty file, a template that is not rendered, or a dump that leaves policies out.

mod cluster;
mod document;
mod folder;
mod limits;
mod names;
mod stream;
mod tree;
mod unrendered;

pub use cluster::{Source, read, read_cluster};
pub use folder::manifest_files;
