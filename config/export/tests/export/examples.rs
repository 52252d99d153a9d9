//! The shipped examples and CRDs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use picket_analysis::expectations::Report;
use picket_analysis::explain::{self, Explainer};
use picket_export::{Config, Kind, Source};
use picket_model::Policy;

use crate::support::yaml;

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(folder);
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

#[test]
fn every_example_gives_its_expected_verdicts() {
    let examples: Vec<_> = entries("examples")
        .filter(|path| path.join("expected.txt").exists())
        .collect();
    assert!(examples.len() >= 11, "{examples:?}");
    for example in examples {
        let [settings, east, west, expected] =
            ["clusters.toml", "east.yaml", "west.yaml", "expected.txt"]
                .map(|name| example.join(name));
        let config = match settings.exists() {
            true => Config::load(&settings).unwrap(),
            false => Config::default(),
        };
        let sources = [
            ("east".into(), Source::Path(&east)),
            ("west".into(), Source::Path(&west)),
        ];
        let policy = Policy::from_document(picket_export::export(&config, &sources).unwrap());
        let snapshot = explain::compile(&policy.unwrap());
        let mut report = Report::default();
        report
            .add_file(&Explainer::new(&snapshot), &expected)
            .unwrap();
        assert!(report.failures.is_empty(), "{report}");
    }
}

#[test]
fn each_kind_that_picket_serves_has_its_crd() {
    let describe = |path: PathBuf| {
        let spec = &yaml(&fs::read_to_string(path).unwrap())["spec"];
        let names = &spec["names"];
        let parts = [
            &spec["group"],
            &spec["versions"][0]["name"],
            &names["kind"],
            &names["plural"],
            &spec["scope"],
        ];
        parts.map(|part| part.as_str().unwrap().to_owned())
    };
    let ours = Kind::ALL
        .iter()
        .filter(|kind| kind.group() == "picket.internal");
    let ours = ours.map(|k| {
        [
            k.group(),
            k.versions()[0],
            k.name(),
            k.plural(),
            &format!("{:?}", k.scope()),
        ]
        .map(String::from)
    });
    assert_eq!(
        entries("crds").map(describe).collect::<BTreeSet<_>>(),
        ours.collect()
    );
}
