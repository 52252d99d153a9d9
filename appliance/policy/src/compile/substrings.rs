//! Lists the parts of a label's value that selectors may look for, so that each can be looked up
//! instead of trying every selector.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use picket_model::{Labels, Name, Substring};

use super::budget::{Account, Excess};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Position {
    Start,
    End,
    Anywhere,
}

impl Position {
    pub fn of(substring: &Substring) -> Self {
        match substring {
            Substring::StartsWith(_) => Self::Start,
            Substring::EndsWith(_) => Self::End,
            Substring::Contains(_) => Self::Anywhere,
        }
    }
}

/// For each label key, the positions and lengths of the substrings that selectors look for.
#[derive(Default)]
pub(super) struct Substrings(HashMap<Name, BTreeSet<(Position, usize)>>);

impl Substrings {
    pub fn add(&mut self, key: &Name, substring: &Substring) {
        let shape = (Position::of(substring), substring.text().len());
        self.0.entry(key.clone()).or_default().insert(shape);
    }

    /// Calls `visit` with the key and each part of its value that has such a position and length.
    pub fn each(
        &self,
        labels: &Labels,
        account: &mut Account,
        mut visit: impl FnMut(&str, Position, &[u8]),
    ) -> Result<(), Excess> {
        if self.0.is_empty() {
            return Ok(());
        }
        let is_short = |(_, value): &(&str, &str)| value.len() <= Substring::MAX_VALUE_BYTES;
        for (key, value) in labels.pairs().filter(is_short) {
            for &(position, length) in self.0.get(key).into_iter().flatten() {
                account.spend(1)?;
                let Some(last) = value.len().checked_sub(length) else {
                    continue;
                };
                let (first, last) = match position {
                    Position::Start => (0, 0),
                    Position::End => (last, last),
                    Position::Anywhere => (0, last),
                };
                account.spend(last - first)?;
                for start in first..=last {
                    visit(key, position, &value.as_bytes()[start..start + length]);
                }
            }
        }
        Ok(())
    }
}
