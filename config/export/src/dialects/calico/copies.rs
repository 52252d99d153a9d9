//! Counts an object once if a cluster shows it in both of Calico's groups.

use hashbrown::HashSet;
use picket_model::Name;

use crate::objects::{Entry, Table};

/// The objects of `table`, in key order, without the public ones that have a stored copy. The stored
/// one is what Calico enforces. Its name is the same, or else the object's `other_name`.
pub fn distinct<T: PartialEq>(
    table: &Table<T>,
    other_name: impl Fn(&Entry<T>) -> Name,
) -> Vec<&Entry<T>> {
    let stored = table.iter().filter(|it| it.key.kind.is_stored_by_calico());
    let stored: HashSet<(&str, &str)> = stored
        .map(|it| (&*it.key.namespace, &*it.key.name))
        .collect();
    let is_kept = |entry: &&Entry<T>| {
        let is_stored_as = |name: &str| stored.contains(&(entry.key.namespace.as_str(), name));
        entry.key.kind.is_stored_by_calico()
            || !(is_stored_as(&entry.key.name) || is_stored_as(&other_name(entry)))
    };
    table.iter().filter(is_kept).collect()
}
