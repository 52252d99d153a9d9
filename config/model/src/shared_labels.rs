//! The `[[label_selector]]` table, which lets a file name a label selector once and use it in many
//! rules. It exists only in files: in memory, the rules share the selector itself.

use std::collections::HashMap;
use std::mem;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use crate::{LabelSelector, Name, Selector};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamedLabels {
    pub name: Name,
    pub labels: LabelSelector,
}

/// The large label selectors that occur more than once in `selectors`, in order of appearance.
pub(crate) fn repeated<'a>(selectors: impl Iterator<Item = &'a Selector>) -> Vec<NamedLabels> {
    let (mut is_listed, mut entries) = (HashMap::new(), Vec::new());
    let mut visit = |selector: &'a Selector| {
        for labels in selector
            .label_selectors()
            .into_iter()
            .filter(|labels| labels.is_large())
        {
            let entry = is_listed.entry(labels).and_modify(|is_listed: &mut bool| {
                if !mem::replace(is_listed, true) {
                    let name = format_compact!("selector-{}", entries.len() + 1);
                    entries.push(NamedLabels {
                        name,
                        labels: labels.clone(),
                    });
                }
            });
            entry.or_insert(false);
        }
    };
    selectors.for_each(|selector| selector.walk(&mut visit));
    entries
}

/// Replaces each label selector in `selector` for which `replacement` returns another.
pub(crate) fn replace(
    selector: &mut Selector,
    replacement: &impl Fn(&LabelSelector) -> Option<LabelSelector>,
) {
    for labels in [&mut selector.namespace_labels, &mut selector.labels] {
        if let Some(other) = replacement(labels) {
            *labels = other;
        }
    }
    selector
        .except
        .iter_mut()
        .for_each(|except| replace(except, replacement));
}
