//! How recent an export's view of a live cluster is.

use serde::{Deserialize, Serialize};

use crate::Name;

/// A cluster that the exporter read from its API server. A cluster read from files has none, and
/// never expires.
///
/// It is stored in `index.toml` and is not part of the revision, so the exporter can confirm a
/// policy that has not changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiveCluster {
    pub cluster: Name,
    /// The Unix time, in seconds, at which the exported state was last known to be current.
    pub confirmed: u64,
    /// How long after that the state still identifies the cluster's pods. `None` is for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_stale_seconds: Option<u64>,
}

impl LiveCluster {
    pub(crate) fn to_toml(&self) -> String {
        // TOML's integers are signed.
        let integer = |number: u64| number.min(i64::MAX.cast_unsigned());
        let (cluster, confirmed) = (toml::Value::from(&*self.cluster), integer(self.confirmed));
        let mut text = format!("[[live]]\ncluster = {cluster}\nconfirmed = {confirmed}\n");
        if let Some(seconds) = self.max_stale_seconds {
            text += &format!("max_stale_seconds = {}\n", integer(seconds));
        }
        text + "\n"
    }
}
