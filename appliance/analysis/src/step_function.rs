//! A function from `u32` to a value, stored as the points where the value changes.

/// The first step starts at zero and adjacent steps have different values, so equal functions have
/// equal representations.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StepFunction<T>(Vec<(u32, T)>);

impl<T: Copy + PartialEq> StepFunction<T> {
    pub fn constant(value: T) -> Self {
        Self(vec![(0, value)])
    }

    /// Takes `(start, value)` pairs in ascending order from zero. If two have the same start, the
    /// later one is used.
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

    pub fn map<U: Copy + PartialEq>(&self, mut f: impl FnMut(T) -> U) -> StepFunction<U> {
        StepFunction::from_starts(self.0.iter().map(|&(start, value)| (start, f(value))))
    }

    pub fn zip<U: Copy + PartialEq, V: Copy + PartialEq>(
        &self,
        other: &StepFunction<U>,
        mut f: impl FnMut(T, U) -> V,
    ) -> StepFunction<V> {
        StepFunction::from_starts(
            self.merged_steps(other)
                .map(|(start, a, b)| (start, f(a, b))),
        )
    }

    /// The values of both functions, at each point where either changes.
    pub fn merged_steps<U: Copy>(
        &self,
        other: &StepFunction<U>,
    ) -> impl Iterator<Item = (u32, T, U)> {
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
