//! Tells the user how to save a cluster with `kubectl`, from the kinds that the exporter reads.

use picket_export::{Kind, UnsupportedKind};

/// Whether every cluster has this kind, and every export needs it. Only Calico's policies need
/// ServiceAccounts, so the command that finds those policies finds them too.
fn is_built_in(kind: Kind) -> bool {
    match kind {
        Kind::ServiceAccount => false,
        Kind::EndpointSlice | Kind::NetworkPolicy => true,
        _ => !kind.group().contains('.'),
    }
}

/// A resource's name, as `kubectl api-resources -o name` prints it.
fn resource_name(plural: &str, group: &str) -> String {
    match group {
        "" => plural.to_owned(),
        _ => format!("{plural}.{group}"),
    }
}

fn resources_read(built_in: bool) -> impl Iterator<Item = String> {
    let is_wanted = move |kind: &&Kind| kind.is_watched() && is_built_in(**kind) == built_in;
    let kinds = Kind::ALL.iter().filter(is_wanted);
    kinds.map(|kind| resource_name(kind.plural(), kind.group()))
}

/// The resources that an export needs and every cluster has.
pub fn built_in_resources() -> Vec<String> {
    resources_read(true).collect()
}

/// The resources that a cluster may lack. They include other projects' policies, so that the export
/// can warn that the border does not enforce them.
pub fn optional_resources() -> Vec<String> {
    let unsupported = UnsupportedKind::ALL.iter();
    let unsupported = unsupported.map(|kind| resource_name(kind.plural, kind.group));
    resources_read(false).chain(unsupported).collect()
}

/// Shell commands that save a cluster to `east.yaml`. `kubectl get` fails on a kind that the cluster
/// lacks, so the first command finds the optional kinds that it has.
pub fn save_commands() -> [String; 2] {
    let built_in = built_in_resources().join(",");
    [
        r#"crds=$(kubectl api-resources -o name | grep -Fx "$(picket kinds --optional)" | paste -sd, -)"#.into(),
        format!("kubectl get {built_in}${{crds:+,$crds}} -A -o yaml > east.yaml"),
    ]
}
