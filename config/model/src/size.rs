//! Measures entries without writing them out.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use crate::{LabelSelector, Selector};

/// The running size of some entries. A byte here is a byte of a name or a number, and takes at
/// most about six in a file. A large label selector counts once, as it is stored once.
#[derive(Default)]
pub(crate) struct Size {
    pub entries: usize,
    pub selectors: usize,
    pub bytes: usize,
    large: HashSet<LabelSelector>,
}

impl Size {
    /// Adds an entry with its lists of selectors, and returns its bytes as if it stood alone.
    pub fn add(&mut self, entry: &impl Hash, lists: [&[Selector]; 2]) -> usize {
        let (mut own, mut large) = (bytes_of(entry), HashSet::new());
        for selector in lists.into_iter().flatten() {
            selector.walk(&mut |selector| {
                self.selectors += 1;
                for labels in selector.label_selectors() {
                    match labels.is_large() {
                        true => _ = large.insert(labels),
                        false => own += labels.bytes(),
                    }
                }
            });
        }
        self.entries += 1;
        self.bytes += own;
        for labels in large {
            own += labels.bytes();
            if self.large.insert(labels.clone()) {
                self.bytes += labels.bytes();
            }
        }
        own
    }

    /// Whether `lists` use a large label selector that is already counted.
    pub fn shares_with(&self, lists: [&[Selector]; 2]) -> bool {
        let mut shares = false;
        for selector in lists
            .into_iter()
            .flatten()
            .filter(|_| !self.large.is_empty())
        {
            selector.walk(&mut |selector| {
                shares |= selector
                    .label_selectors()
                    .iter()
                    .any(|it| self.large.contains(*it));
            });
        }
        shares
    }
}

/// The bytes of a value that has no selector. `Hash` is the one trait that visits every field.
pub(crate) fn bytes_of(value: &impl Hash) -> usize {
    let mut count = ByteCount(0);
    value.hash(&mut count);
    count.0
}

struct ByteCount(usize);

impl Hasher for ByteCount {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    /// The length of a list.
    fn write_usize(&mut self, _: usize) {
        self.0 += 1;
    }

    /// The variant of an enum.
    fn write_isize(&mut self, _: isize) {
        self.0 += 1;
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}
