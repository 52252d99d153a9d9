//! The dialect-neutral policy and its TOML form. `docs/policy-format.md` defines what it means.
//!
//! A [`Document`] is plain data: what the exporter builds and what one file holds. A [`Policy`] is
//! a list of documents that passed validation together, and later code trusts it.

mod border;
mod border_terms;
mod cidr;
mod constraint;
mod digest;
mod document;
mod error;
mod inventory;
mod label_selector;
pub mod lenient;
mod live;
mod map;
mod name;
mod nats;
mod overrun;
mod ownership;
mod part;
mod plain;
mod policy;
mod port;
mod request;
mod restrict;
mod rule;
mod rule_changes;
mod ruleset;
mod selector;
mod service;
mod shared_labels;
mod size;
pub mod store;
mod substring;
pub mod text;
mod timestamp;
mod toml_pieces;
mod validate;
mod version;

pub use border::BorderFile;
pub use border_terms::{BorderTerms, Limit, MAX_AUDITED_RULES, MAX_LIMITED_RULES, ServiceName};
pub use cidr::Cidr;
pub use constraint::Constraint;
pub use document::{Document, Notice};
pub use error::Error;
pub use inventory::{Alias, Cluster, Endpoint, Identity, Kind, Namespace, Remap};
pub use label_selector::LabelSelector;
pub use live::LiveCluster;
pub use map::{Labels, Map};
pub use name::Name;
pub use nats::Nats;
pub use overrun::{Effect, Overrun};
pub use ownership::RuleOwners;
pub use part::Part;
pub use policy::Policy;
pub use port::{NamedPorts, Port, Ports, Protocol};
pub use request::{Field, FieldTest, Pattern, Regex, RequestMatch};
pub use rule::{Action, AllowOrDeny, End, Isolation, Rule, Stage};
pub use rule_changes::{Edit, RuleChange};
pub use ruleset::Ruleset;
pub use selector::Selector;
pub use service::{Backend, Service, ServiceKind, ServicePort};
pub use substring::Substring;
pub use timestamp::Timestamp;
pub use validate::{MAX_CLUSTERS, MAX_TIERS};
pub use version::Version;
