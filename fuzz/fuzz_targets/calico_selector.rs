//! Any text is either refused as a Calico selector, or gives an export that can be read back.

#![no_main]

use std::path::Path;

use picket_export::{Config, Inventories, Inventory, Kind, Object};
use picket_model::Policy;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|selector: &str| {
    let rule = json!({
        "action": "Deny",
        "source": {"notSelector": selector},
        "destination": {"namespaceSelector": selector, "serviceAccounts": {"selector": selector}},
    });
    let policy =
        json!({"metadata": {"name": "p"}, "spec": {"selector": selector, "ingress": [rule]}});
    let set = json!({"metadata": {"name": "s", "labels": {"a": "b"}}, "spec": {"nets": ["::1"]}});
    let (config, mut inventory) = (Config::default(), Inventory::default());
    for (kind, object) in [
        (Kind::CalicoGlobalPolicy, policy),
        (Kind::CalicoGlobalSet, set),
    ] {
        match Object::parse(kind, "v3", &object, &config.cluster("east")) {
            Ok(object) => inventory.insert(object),
            Err(_) => return,
        };
    }
    let export = picket_export::lower(&config, &Inventories::from([("east".into(), inventory)]));
    Policy::parse(Path::new("export.toml"), &export.to_toml()).unwrap();
});
