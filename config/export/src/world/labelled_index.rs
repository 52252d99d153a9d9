//! Finds the objects that a selector may match, without testing every object.

use std::borrow::Cow;

use hashbrown::HashMap;
use picket_model::{Constraint, LabelSelector, Labels, Name};

/// The positions of some objects, by each label that they have.
pub struct LabelledIndex<'a> {
    by_label: HashMap<(&'a str, Option<&'a str>), Vec<usize>>,
    all: Vec<usize>,
}

impl<'a> LabelledIndex<'a> {
    pub fn new(objects: impl IntoIterator<Item = &'a Labels>) -> Self {
        let (mut by_label, mut all) = (HashMap::<_, Vec<usize>>::new(), Vec::new());
        for (at, labels) in objects.into_iter().enumerate() {
            all.push(at);
            for (key, value) in labels.pairs() {
                by_label.entry((key, Some(value))).or_default().push(at);
                by_label.entry((key, None)).or_default().push(at);
            }
        }
        Self { by_label, all }
    }

    /// The objects that have the label `key`, with `value` if one is given.
    pub fn having<'s>(&'s self, key: &'s str, value: Option<&'s str>) -> &'s [usize] {
        let by_label: &HashMap<(&str, Option<&str>), _> = &self.by_label;
        by_label.get(&(key, value)).map_or(&[], Vec::as_slice)
    }

    /// The objects that `selector` may match, in ascending order. The caller must still test each,
    /// and pay for that.
    pub fn candidates<'s>(&'s self, selector: &'s LabelSelector) -> Cow<'s, [usize]> {
        let required = |(key, constraint): (&'s Name, &'s Constraint)| match &constraint.one_of {
            Some(values) => Some(values.iter().map(|it| self.having(key, Some(it))).collect()),
            None => (constraint.exists == Some(true)).then(|| vec![self.having(key, None)]),
        };
        let size = |lists: &Vec<&[usize]>| lists.iter().map(|list| list.len()).sum::<usize>();
        let rarest = selector.iter().filter_map(required).min_by_key(size);
        match rarest.filter(|lists| size(lists) < self.all.len()) {
            Some(lists) => {
                let mut found = lists.concat();
                found.sort_unstable();
                found.dedup();
                found.into()
            }
            None => self.all.as_slice().into(),
        }
    }
}
