//! Why a policy cannot be compiled.

use picket_model::Name;
use picket_model::text::Plain;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the policy has no cluster `{}`: export it, or name one of {}",
        Plain(name),
        declared.join(", ")
    )]
    UnknownCluster { name: Name, declared: Vec<Name> },

    #[error(
        "`{}` is a node of a second cluster: the ports may name nodes only of the one cluster that \
         the box stands inside",
        Plain(node)
    )]
    NodesOfTwoClusters { node: Name },

    #[error(
        "{}: the rules so far combine into more than {MAX_LINKS} pairs of selectors, the limit: \
         shorten their lists",
        Plain(origin)
    )]
    TooManyPairs { origin: Name },

    #[error(
        "selectors match distinct kinds of endpoint more than {MAX_MEMBERSHIPS} times, the limit: \
         use fewer different selectors that match nearly everything"
    )]
    TooManyMatches,
}

pub(crate) const MAX_LINKS: usize = 5_000_000;
pub(crate) const MAX_MEMBERSHIPS: usize = 50_000_000;
