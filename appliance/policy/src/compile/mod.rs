//! Compiles a policy into lookup tables. `docs/lookup.md` describes the steps.

mod bit_tables;
mod budget;
mod classes;
mod compiler;
mod crowded;
mod descriptions;
mod facts;
mod fallback;
mod interner;
mod lower;
mod matcher;
mod revision;
mod rules;
mod selector_index;
mod spans;
mod substrings;
mod symbols;

pub use compiler::Compiler;
