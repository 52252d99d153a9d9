//! Finds the selectors that may match a set of labels, without testing every selector.

use hashbrown::HashMap;

type Label<'a> = (&'a str, &'a str);

/// Indexes each selector by its namespace and by the rarest label that it requires.
pub struct LabelIndex<'a>(HashMap<(Option<&'a str>, Option<Label<'a>>), Vec<usize>>);

impl<'a> LabelIndex<'a> {
    /// Takes each selector's namespace, if it has one, and the labels that it requires.
    pub fn new(selectors: impl IntoIterator<Item = (Option<&'a str>, Vec<Label<'a>>)>) -> Self {
        let selectors: Vec<_> = selectors.into_iter().collect();
        let mut uses = HashMap::<Label<'a>, usize>::new();
        for label in selectors.iter().flat_map(|(_, labels)| labels) {
            *uses.entry(*label).or_default() += 1;
        }
        let mut index = HashMap::<_, Vec<usize>>::new();
        for (at, (namespace, labels)) in selectors.into_iter().enumerate() {
            let rarest = labels.into_iter().min_by_key(|label| uses[label]);
            index.entry((namespace, rarest)).or_default().push(at);
        }
        Self(index)
    }

    /// How many entries [`Self::candidates`] would visit, without visiting them.
    pub fn count(&self, namespace: &'a str, labels: impl Iterator<Item = Label<'a>>) -> usize {
        self.lists(namespace, labels).map(Vec::len).sum()
    }

    fn lists(
        &self,
        namespace: &'a str,
        labels: impl Iterator<Item = Label<'a>>,
    ) -> impl Iterator<Item = &Vec<usize>> {
        let keys = labels
            .map(Some)
            .chain([None])
            .flat_map(move |label| [(None, label), (Some(namespace), label)]);
        keys.filter_map(|key| self.0.get(&key))
    }

    /// The positions of the selectors that may match, in ascending order. The caller must still
    /// test each.
    pub fn candidates(
        &self,
        namespace: &'a str,
        labels: impl Iterator<Item = Label<'a>>,
    ) -> Vec<usize> {
        let mut found = Vec::new();
        if self.0.is_empty() {
            return found;
        }
        found.extend(self.lists(namespace, labels).flatten());
        found.sort_unstable();
        found.dedup();
        found
    }
}
