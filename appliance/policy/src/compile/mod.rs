//! Compiles a policy into lookup tables. `docs/lookup.md` describes the steps.

mod classes;
mod compiler;
mod interner;
mod lower;
mod revision;
mod rules;
mod selector_index;
mod spans;

pub use compiler::Compiler;
