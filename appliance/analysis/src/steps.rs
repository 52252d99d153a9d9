//! A value for every number, kept as the few places where the value changes.

/// The first step starts at zero and neighbours differ, so equal functions compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Steps<T>(Vec<(u32, T)>);

impl<T: Copy + PartialEq> Steps<T> {
    pub fn constant(value: T) -> Self {
        Self(vec![(0, value)])
    }

    /// From values and where they start, ascending from zero. Of equal starts the last counts.
    pub fn from_starts(starts: impl IntoIterator<Item = (u32, T)>) -> Self {
        let mut steps: Vec<(u32, T)> = Vec::new();
        for (start, value) in starts {
            steps.pop_if(|last| last.0 == start);
            if steps.last().is_none_or(|last| last.1 != value) {
                steps.push((start, value));
            }
        }
        Self(steps)
    }

    #[inline]
    pub fn at(&self, key: u32) -> T {
        self.0[self.0.partition_point(|step| step.0 <= key) - 1].1
    }

    pub fn starts(&self) -> &[(u32, T)] {
        &self.0
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|step| step.1)
    }

    pub fn map<U: Copy + PartialEq>(&self, mut f: impl FnMut(T) -> U) -> Steps<U> {
        Steps::from_starts(self.0.iter().map(|&(start, value)| (start, f(value))))
    }

    pub fn zip<U: Copy + PartialEq, V: Copy + PartialEq>(
        &self,
        other: &Steps<U>,
        mut f: impl FnMut(T, U) -> V,
    ) -> Steps<V> {
        Steps::from_starts(self.beside(other).map(|(start, a, b)| (start, f(a, b))))
    }

    /// Both values, at each place where either changes.
    pub fn beside<U: Copy>(&self, other: &Steps<U>) -> impl Iterator<Item = (u32, T, U)> {
        let (ours, theirs) = (&self.0, &other.0);
        let positions = std::iter::successors(Some((0, 0)), |&(i, j)| {
            match (ours.get(i + 1), theirs.get(j + 1)) {
                (None, None) => None,
                (Some(a), Some(b)) => {
                    Some((i + usize::from(a.0 <= b.0), j + usize::from(b.0 <= a.0)))
                }
                (Some(_), None) => Some((i + 1, j)),
                (None, Some(_)) => Some((i, j + 1)),
            }
        });
        positions.map(|(i, j)| (ours[i].0.max(theirs[j].0), ours[i].1, theirs[j].1))
    }
}
