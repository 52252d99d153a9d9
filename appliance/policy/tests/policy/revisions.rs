//! What carries over from one snapshot to the next.

use std::net::IpAddr;
use std::sync::Arc;

use picket_model::store::Writer;
use picket_model::{Action, Document, Selector};
use picket_policy::{Compiler, Error, Side, Sides, Snapshot};
use tempfile::TempDir;

use crate::support::{ask, parse};

const POLICY: &str = r#"
cluster = [{ name = "east" }, { name = "west" }]
remap = [{ cluster = "west", real = "10.2.0.0/16", seen_by = "east", seen = "10.72.0.0/16" }]
stage = [{ name = "out" }, { name = "in" }]
endpoint = [
  { cluster = "west", namespace = "bank", name = "db", uid = "1", addresses = "10.2.0.1" },
  { cluster = "west", namespace = "bank", name = "api", addresses = "10.2.0.2" },
]
service = [{ cluster = "east", name = "db", addresses = "172.20.0.1", ports = { port = "tcp/1", backends = "10.72.0.1:1" } }]
rule = [
  { stage = "out", name = "out", action = "allow" },
  { stage = "in", name = "in", action = "allow", to = { name = "db" } },
]
"#;

struct Rig {
    document: Document,
    writer: Writer,
    compiler: Compiler,
    _folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            document: parse(POLICY).parts()[0].document.clone(),
            writer: Writer::new(folder.path()),
            compiler: Compiler::new(Sides::single()),
            _folder: folder,
        }
    }

    fn after(&mut self, change: impl FnOnce(&mut Document)) -> Result<Arc<Snapshot>, Error> {
        change(&mut self.document);
        (self.compiler).compile(&self.writer.write(self.document.clone()).unwrap())
    }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn changing_a_pod_affects_only_its_addresses_and_services() {
    let mut rig = Rig::new();
    let first = rig.after(|_| ()).unwrap();
    let second = rig
        .after(|d| d.endpoints[0].uid = Some("2".into()))
        .unwrap();

    let is_unchanged = |since, address| second.unchanged_since(since, ip("10.1.0.1"), ip(address));
    let addresses = ["10.2.0.2", "10.2.0.1", "10.72.0.1", "172.20.0.1"];
    assert_eq!(
        addresses.map(|a| is_unchanged(1, a)),
        [true, false, false, false]
    );
    assert_eq!(
        [0, 2, 3].map(|since| is_unchanged(since, "10.2.0.2")),
        [false, true, false]
    );
    assert!(first.rules().eq(second.rules()));
    let token = |snapshot: &Snapshot| snapshot.locate(ip("10.2.0.1"), Side(0)).token();
    assert_ne!(token(&first), token(&second));
}

#[test]
fn changing_a_rule_affects_every_flow_and_keeps_the_ids_of_other_files() {
    let mut rig = Rig::new();
    let first = rig.after(|_| ()).unwrap();
    let second = rig.after(|d| d.rules[1].action = Action::Deny).unwrap();

    assert!(!second.unchanged_since(1, ip("10.1.0.1"), ip("10.2.0.2")));
    let id = |s: &Snapshot, name| s.rules().find(|(_, rule)| rule.name == name).unwrap().0;
    assert_eq!(id(&first, "out"), id(&second, "out"));
    assert_eq!(second.decider(id(&first, "in")), None);
    for _ in 0..20 {
        let snapshot = rig.after(|d| d.rules[1].origin.push('x')).unwrap();
        assert!(snapshot.rule_id_bound() <= second.rule_id_bound());
    }
}

/// Saved flows hold tokens, so another process and another release must arrive at the same one.
#[test]
fn a_token_is_a_fixed_digest_of_the_pods_identity() {
    let snapshot = Rig::new().after(|_| ()).unwrap();
    let token = |address| snapshot.locate(ip(address), Side(0)).token();
    let digest = blake3::hash(b"west\xffbank\xffdb\xff1\xff");
    assert_eq!(token("10.72.0.1").to_le_bytes(), digest.as_bytes()[..4]);
    assert_eq!(["172.20.0.1", "10.9.0.1"].map(token), [0, 0]);
}

#[test]
fn a_rule_of_no_cluster_past_the_limit_is_refused_and_the_next_revision_compiles() {
    let mut rig = Rig::new();
    rig.after(|_| ()).unwrap();
    let distinct = (0..2300).map(|n| Selector {
        name: Some(n.to_string().into()),
        ..ip("10.0.0.1").into()
    });
    let refusal = rig.after(|d| {
        d.rules[0].from = distinct.collect();
        d.rules[0].to = d.rules[0].from.clone();
    });
    assert!(matches!(refusal, Err(Error::OverLimit { .. })));

    let snapshot = rig.after(|d| {
        d.rules[0].from = vec![Selector::default()];
        d.rules[0].to = vec![Selector::default()];
    });
    let snapshot = snapshot.unwrap();
    assert_eq!(snapshot.generation(), 2);
    assert_eq!(ask(&snapshot, "10.1.0.1 10.2.0.1 tcp/1"), "Allow: in");
}
