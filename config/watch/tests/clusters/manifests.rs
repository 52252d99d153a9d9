//! `deploy/kubernetes`, which every test cluster has accepted without a warning.

use std::collections::BTreeSet;

use anyhow::Result;
use picket_export::{Kind, UnsupportedKind};
use serde_json::{Value, json};

use crate::support::*;

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.as_str().unwrap())
}

#[test]
fn the_reader_role_grants_reads_of_exactly_the_kinds_that_picket_asks_for() -> Result<()> {
    needs_servers!();
    let role =
        shared_cluster().get("/apis/rbac.authorization.k8s.io/v1/clusterroles/picket-reader")?;
    let mut granted = BTreeSet::new();
    for rule in role["rules"].as_array().unwrap() {
        let is_watched = rule["verbs"] == json!(["get", "list", "watch"]);
        assert!(is_watched || rule["verbs"] == json!(["list"]));
        for group in texts(&rule["apiGroups"]) {
            granted.extend(texts(&rule["resources"]).map(|resource| (group, resource, is_watched)));
        }
    }
    let watched = Kind::ALL.iter().filter(|kind| kind.is_watched());
    let watched = watched.map(|kind| (kind.group(), kind.plural(), true));
    let counted = UnsupportedKind::ALL.iter();
    let counted = counted.map(|kind| (kind.group, kind.plural, false));
    assert_eq!(granted, watched.chain(counted).collect());
    Ok(())
}

#[test]
fn the_deployments_arguments_are_ones_that_picket_takes() -> Result<()> {
    needs_servers!();
    for name in ["proxy", "agent"] {
        let path = format!("/apis/apps/v1/namespaces/picket/deployments/{name}");
        let deployment = shared_cluster().get(&path)?;
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let arguments: Vec<_> = texts(&container["args"]).collect();
        // It gets as far as its first mounted file, before it connects to anything.
        assert_has(
            &Workdir::new()?.failure(&arguments.join(" "))?,
            "ca.crt: No such file",
        );
    }
    Ok(())
}
