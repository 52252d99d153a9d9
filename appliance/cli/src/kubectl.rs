//! Tells the user how to save a cluster with `kubectl`, from the kinds that the exporter reads.

use picket_export::Kind;

/// Whether every cluster has this kind.
pub fn is_built_in(kind: Kind) -> bool {
    !kind.group().contains('.') || matches!(kind, Kind::EndpointSlice | Kind::NetworkPolicy)
}

/// The kinds that an export needs, as `kubectl api-resources -o name` prints them.
pub fn resource_names(wanted: fn(Kind) -> bool) -> Vec<String> {
    let kinds = Kind::ALL
        .iter()
        .filter(|it| it.is_watched() && wanted(**it));
    let name = |kind: &Kind| match kind.group() {
        "" => kind.plural().to_owned(),
        group => format!("{}.{group}", kind.plural()),
    };
    kinds.map(name).collect()
}

/// Shell commands that save a cluster to `east.yaml`. `kubectl get` fails on a kind that the cluster
/// lacks, so the first command finds the optional kinds that it has.
pub fn save_commands() -> [String; 2] {
    let built_in = resource_names(is_built_in).join(",");
    [
        r#"crds=$(kubectl api-resources -o name | grep -Fx "$(picket kinds --optional)" | paste -sd, -)"#.into(),
        format!("kubectl get {built_in}${{crds:+,$crds}} -A -o yaml > east.yaml"),
    ]
}
