//! An exported folder holds one whole revision, or is refused.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use picket_model::store::{self, INDEX, Listing, Mirror, Reader, Writer};
use picket_model::{Document, Endpoint, LiveCluster, Policy};
use tempfile::TempDir;

use crate::by_hand::{EXAMPLE, document};

pub fn export(document: Document) -> TempDir {
    let folder = TempDir::new().unwrap();
    Writer::new(folder.path()).write(document).unwrap();
    folder
}

pub fn files(folder: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|e| (e.file_name().into(), fs::read(e.path()).unwrap()))
        .collect()
}

pub fn whole(policy: &Policy) -> Document {
    let mut whole = Document::default();
    for part in policy.parts() {
        whole.append(part.document.clone());
    }
    whole
}

/// The example, with `revision` written into both an endpoint and a rule.
fn stamped(revision: usize) -> Document {
    let mut document = document(EXAMPLE);
    document.endpoints[0].name = revision.to_string().into();
    document.rules[0].name = revision.to_string().into();
    document
}

#[test]
fn what_is_written_is_read_back_and_gives_the_same_bytes() {
    let folder = export(document(EXAMPLE));
    assert_eq!(
        whole(&Policy::load(folder.path()).unwrap()),
        document(EXAMPLE)
    );
    assert_eq!(files(&folder), files(&export(document(EXAMPLE))));
}

#[test]
fn every_truncation_of_every_file_is_refused() {
    let folder = export(document(EXAMPLE));
    let mut follower = Reader::default();
    for (name, bytes) in files(&folder) {
        let path = folder.path().join(&name);
        follower.read(folder.path()).unwrap();
        for length in (0..bytes.len()).rev() {
            let file = fs::File::options().write(true).open(&path).unwrap();
            file.set_len(length as u64).unwrap();
            let refusal = follower.read(folder.path()).unwrap_err().to_string();
            assert!(
                refusal.contains("cut short"),
                "{name:?} at {length}: {refusal}"
            );
            assert!(
                Policy::load(&path).is_err(),
                "{name:?} at {length}, read alone"
            );
        }
        assert!(Policy::load(folder.path()).is_err());
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn two_revisions_are_never_mixed() {
    let (old, new) = (files(&export(stamped(1))), files(&export(stamped(2))));
    let is_rules = |name: &&PathBuf| name.to_string_lossy().starts_with("rules.");
    let [old_rules, new_rules] = [&old, &new].map(|files| files.keys().find(is_rules).unwrap());
    let index = String::from_utf8(new[Path::new(INDEX)].clone()).unwrap();
    let relisted = index.replace(new_rules.to_str().unwrap(), old_rules.to_str().unwrap());
    for (name, bytes, cause) in [
        (
            Path::new(INDEX),
            &old[Path::new(INDEX)],
            "mixes two revisions",
        ),
        (new_rules, &old[old_rules], "taken from another revision"),
        (
            Path::new(INDEX),
            &relisted.into_bytes(),
            "changed since it was exported",
        ),
        (
            Path::new("mine.toml"),
            &EXAMPLE.into(),
            "not written by `picket export`",
        ),
    ] {
        let folder = export(stamped(2));
        fs::write(folder.path().join(old_rules), &old[old_rules]).unwrap();
        assert_eq!(whole(&Policy::load(folder.path()).unwrap()), stamped(2));
        fs::write(folder.path().join(name), bytes).unwrap();
        let refusal = Policy::load(folder.path()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{name:?}: {refusal}");
    }
}

#[test]
fn a_checkout_with_crlf_and_a_byte_order_mark_is_the_same_revision() {
    let folder = export(document(EXAMPLE));
    let before = Policy::load(folder.path()).unwrap();
    for (name, bytes) in files(&folder) {
        let text = String::from_utf8(bytes).unwrap().replace('\n', "\r\n");
        fs::write(folder.path().join(name), format!("\u{feff}{text}")).unwrap();
    }
    let after = Policy::load(folder.path()).unwrap();
    assert_eq!(
        (after.revision(), whole(&after)),
        (before.revision(), whole(&before))
    );
}

#[test]
fn an_invalid_revision_leaves_the_folder_as_it_was() {
    let folder = export(stamped(1));
    let (before, mut invalid) = (files(&folder), stamped(2));
    invalid.rules[0].tier = "missing".into();
    Writer::new(folder.path()).write(invalid).unwrap_err();
    assert_eq!(files(&folder), before);
}

#[test]
fn one_new_pod_among_thousands_makes_the_reader_parse_one_file() {
    let pod = |n: u32| Endpoint {
        cluster: "east".into(),
        name: format!("pod-{n}").into(),
        addresses: vec![Ipv4Addr::from(n).into()],
        ..Endpoint::default()
    };
    let mut document = document(EXAMPLE);
    document.endpoints = (1..4000).map(pod).collect();
    let (folder, mut reader) = (export(document.clone()), Reader::default());
    let before = reader.read(folder.path()).unwrap();

    document.endpoints.insert(10, pod(0));
    Writer::new(folder.path()).write(document.clone()).unwrap();
    let after = reader.read(folder.path()).unwrap();

    let is_new = |part: &&Arc<_>| !before.parts().iter().any(|old| Arc::ptr_eq(old, part));
    let parsed = after.parts().iter().filter(is_new);
    let pods: Vec<_> = parsed.map(|part| part.document.endpoints.len()).collect();
    assert!(matches!(pods[..], [1..=1024]), "{pods:?}");
    assert_eq!(whole(&after), document);
    assert_eq!(files(&folder).len(), after.parts().len() + 1);
}

#[test]
fn a_reader_racing_a_writer_sees_only_whole_revisions_in_order() {
    const LAST: usize = 40;
    let folder = export(stamped(0));
    let revisions: Vec<_> = (1..=LAST).map(stamped).collect();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut writer = Writer::new(folder.path());
            for revision in revisions {
                writer.write(revision).unwrap();
            }
        });
        let (mut reader, mut seen, mut is_done) = (Reader::default(), 0, false);
        while !is_done {
            is_done = writer.is_finished();
            let document = whole(&reader.read(folder.path()).unwrap());
            assert_eq!(document.endpoints[0].name, document.rules[0].name);
            let revision = document.rules[0].name.parse().unwrap();
            assert!(revision >= seen);
            seen = revision;
        }
        assert_eq!(seen, LAST);
    });
}

#[test]
fn very_long_entries_are_spread_over_files_that_can_be_read() {
    let mut long = document(EXAMPLE);
    let cluster = long.clusters[0].name.clone();
    long.endpoints.extend((0..12).map(|number| Endpoint {
        cluster: cluster.clone(),
        namespace: "bulk".into(),
        name: format!("pod-{number}").into(),
        labels: [("note", "x".repeat(500_000).into())].into_iter().collect(),
        addresses: vec![Ipv4Addr::new(192, 0, 2, number).into()],
        ..Endpoint::default()
    }));
    let count = long.endpoints.len();
    let folder = export(long);
    assert!(files(&folder).values().all(|text| text.len() < 4 << 20));
    let read = Reader::default().read(folder.path()).unwrap();
    assert_eq!(whole(&read).endpoints.len(), count);
}

#[test]
fn a_confirmation_changes_only_the_index_and_every_copy_keeps_it() {
    let [folder, mirrored, installed] = [(); 3].map(|()| TempDir::new().unwrap());
    let mut writer = Writer::new(folder.path());
    let first = writer.write(document(EXAMPLE)).unwrap();
    let mut before = files(&folder);
    let live =
        [("east", Some(3600)), ("west", None)].map(|(name, max_stale_seconds)| LiveCluster {
            cluster: name.into(),
            confirmed: 1_800_000_000,
            max_stale_seconds,
        });
    writer.set_live(live.to_vec());
    writer.write_index().unwrap();
    let mut after = files(&folder);
    let index = String::from_utf8(after.remove(Path::new(INDEX)).unwrap()).unwrap();
    before.remove(Path::new(INDEX));
    assert_eq!(before, after);
    assert!(index.contains("\nversion = 2\n"), "{index}");

    let policy = Policy::load(folder.path()).unwrap();
    Mirror::new(mirrored.path()).copy(&policy).unwrap();
    let listing = Listing::read(folder.path()).unwrap();
    let texts = (listing.files.iter()).map(|name| (name.clone(), listing.text(name).unwrap()));
    store::install(
        installed.path(),
        &listing.files,
        &listing.live,
        &texts.collect(),
    )
    .unwrap();
    for copy in [&folder, &mirrored, &installed] {
        let policy = Policy::load(copy.path()).unwrap();
        assert_eq!(
            (policy.revision(), policy.live()),
            (first.revision(), &live[..])
        );
    }

    Writer::new(folder.path()).write(stamped(1)).unwrap();
    assert!(writer.write_index().is_err());
    assert!(Policy::load(folder.path()).unwrap().live().is_empty());
}
