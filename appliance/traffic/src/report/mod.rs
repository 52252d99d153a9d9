//! The answer of `picket traffic`, as a table, JSON or a web page.

mod filter;
mod lines;
mod page;
mod table;
mod traffic;

pub use self::filter::RowFilter;
pub use self::traffic::{Coverage, Item, Traffic};

#[cfg(test)]
mod tests;
