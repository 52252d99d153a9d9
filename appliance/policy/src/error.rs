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

    /// The rules that belong to no single cluster exceed a limit. A cluster's own rules never
    /// cause an error: see [`crate::Snapshot::overruns`].
    #[error("{}", Plain(cause))]
    OverLimit { cause: String },

    #[error(transparent)]
    Invalid(#[from] picket_model::Error),
}
