//! A parsed selector.

use picket_model::{Name, Substring};

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Test(Label, Test),
    Not(Box<Expression>),
    /// An empty list is `all()`.
    And(Vec<Expression>),
    Or(Vec<Expression>),
}

/// What a test reads of a pod or a network set.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Own(Name),
    /// The name of its namespace. A global set has none.
    Namespace,
    OfNamespace(Name),
    /// The name of its service account. Only a pod has one.
    Account,
    OfAccount(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Exists,
    /// Sorted.
    OneOf(Vec<Name>),
    Substring(Substring),
}

impl Test {
    pub fn one_of(mut values: Vec<Name>) -> Self {
        values.sort_unstable();
        values.dedup();
        Self::OneOf(values)
    }

    pub fn holds(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| match self {
            Self::Exists => true,
            Self::OneOf(values) => values.binary_search_by(|it| it.as_str().cmp(value)).is_ok(),
            Self::Substring(substring) => substring.is_in(value),
        })
    }
}

impl Expression {
    pub const ALL: Self = Self::And(Vec::new());

    pub fn in_namespace(name: &Name) -> Self {
        Self::Test(Label::Namespace, Test::OneOf(vec![name.clone()]))
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }

    /// Whether it holds of a pod or set, whose labels `value` reads.
    pub fn holds<'a>(&self, value: &impl Fn(&Label) -> Option<&'a str>) -> bool {
        match self {
            Self::Test(label, test) => test.holds(value(label)),
            Self::Not(inner) => !inner.holds(value),
            Self::And(all) => all.iter().all(|it| it.holds(value)),
            Self::Or(any) => any.iter().any(|it| it.holds(value)),
        }
    }

    pub fn each_test(&self, visit: &mut impl FnMut(&Label, &Test)) {
        match self {
            Self::Test(label, test) => visit(label, test),
            Self::Not(inner) => inner.each_test(visit),
            Self::And(parts) | Self::Or(parts) => parts.iter().for_each(|it| it.each_test(visit)),
        }
    }

    /// The number of its tests and operators.
    pub fn nodes(&self) -> usize {
        1 + match self {
            Self::Test(..) => 0,
            Self::Not(inner) => inner.nodes(),
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::nodes).sum(),
        }
    }

    /// How deeply `&&` and `||` are nested in it.
    pub fn levels(&self) -> usize {
        match self {
            Self::Test(..) => 0,
            Self::Not(inner) => inner.levels(),
            Self::And(parts) | Self::Or(parts) => {
                parts.iter().map(|it| 1 + it.levels()).max().unwrap_or(0)
            }
        }
    }
}
