//! An export that picket 0.1.0 wrote must still load, and give the decisions that it gave then.
//!
//! `tests/released/export` has NetworkPolicy, AdminNetworkPolicy, SMI and Kuma rules, and Services.
//! Never regenerate it.

use std::fs;
use std::path::{Path, PathBuf};

use picket_model::store::Writer;
use picket_model::{Document, Policy};
use picket_policy::{Compiler, Sides};

use crate::support::ask;

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}

#[test]
fn a_version_1_export_gives_the_same_decisions() {
    let policy = Policy::load(&released("export")).unwrap();
    let snapshot = Compiler::new(Sides::single()).compile(&policy).unwrap();
    let decisions = fs::read_to_string(released("decisions.txt")).unwrap();
    assert_eq!(decisions.lines().count(), 24);
    for line in decisions.lines() {
        let (question, expected) = line.rsplit_once(' ').unwrap();
        let answer = ask(&snapshot, question).to_lowercase();
        assert!(answer.starts_with(expected), "{line}: {answer}");
    }
}

/// The revision is a digest of every file, so an older picket can read what is written here.
#[test]
fn a_policy_without_new_features_is_still_written_as_version_1() {
    let policy = Policy::load(&released("export")).unwrap();
    let mut document = Document::default();
    for part in policy.parts() {
        document.append(part.document.clone());
    }
    let folder = tempfile::tempdir().unwrap();
    let written = Writer::new(folder.path()).write(document).unwrap();
    assert_eq!(written.revision(), policy.revision());
}
