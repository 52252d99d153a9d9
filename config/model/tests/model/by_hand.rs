//! One file, however it was typed and saved.

use std::fs;
use std::path::Path;

use picket_model::text::MAX_TOML_BYTES;
use picket_model::{Document, Error, MAX_CLUSTERS, Policy};

pub const EXAMPLE: &str = include_str!("../../../examples/by-hand.toml");

pub const HEAD: &str = "version = 1\n[[cluster]]\nname = \"east\"\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Policy, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    fs::write(&path, bytes).unwrap();
    Policy::load(&path)
}

pub fn document(bytes: impl AsRef<[u8]>) -> Document {
    load(bytes).unwrap().parts()[0].document.clone()
}

pub fn refusal(text: &str) -> String {
    let outcome = Policy::parse(Path::new("policy.toml"), text);
    outcome.expect_err(text).to_string()
}

#[test]
fn a_document_survives_being_written_out() {
    let example = document(EXAMPLE);
    assert_eq!((example.rules.len(), example.endpoints.len()), (4, 3));
    assert_eq!(document(example.to_toml()), example);
}

#[test]
fn the_way_it_was_saved_changes_nothing() {
    let utf16 = format!("\u{feff}{EXAMPLE}");
    for saved in [
        format!("\u{feff}{EXAMPLE}").into_bytes(),
        EXAMPLE.replace('\n', "\r\n").into_bytes(),
        EXAMPLE.trim_end().into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(document(saved), document(EXAMPLE));
    }
}

#[test]
fn the_way_it_was_typed_changes_nothing() {
    let rule = |keys: &str| document(format!("{HEAD}[[rule]]\n{keys}"));
    let clean = rule("action = 'allow'\nports = ['tcp/80']");
    for typed in [
        "action = 'ALLOW'\nports = ['TCP/80']",
        "action = ' Allow '\nports = 'tcp / 80'",
        "action = 'allow'\nports = [{ protocol = 'TCP', port = '80' }]",
        "action = 'allow'\nports = { protocol = 'tcp', port = 80 }",
        "action = 'allow'\nports = 'tcp/80-80'\nfrom = 'ANY'\nto = ['any']",
    ] {
        assert_eq!(rule(typed), clean, "{typed}");
    }
    assert_eq!(document(HEAD.replace("= 1", "= '1'")), document(HEAD));
    let labelled = |labels: &str| rule(&format!("action = 'deny'\nto.labels = {labels}"));
    assert_eq!(
        labelled("{ n = 2, b = true }"),
        labelled("{ b = 'true', n = ['2'] }")
    );
}

#[test]
fn an_unknown_key_gives_file_line_and_remedy() {
    assert_eq!(
        refusal(&format!(
            "{HEAD}[[rule]]\naction = 'allow'\nprots = 'tcp/80'"
        )),
        "policy.toml:6: unknown key `prots`: did you mean `ports`?"
    );
    assert_eq!(
        refusal(&format!(
            "{HEAD}[[rule]]\naction = 'allow'\nto = [{{ lables = {{}} }}]"
        )),
        "policy.toml:6: unknown key `lables`: did you mean `labels`?"
    );
    assert_eq!(
        refusal(&format!("{HEAD}zzz = 1")),
        "policy.toml:4: unknown key `zzz`: remove it, or use one of name, pod_cidrs, service_cidrs, networks"
    );
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("from = '10.1.0.5/16'", "host bits are set"),
        ("from = '::ffff:10.0.0.1'", "in its own form"),
        ("from = []", "is ambiguous"),
        ("from = { cluster = 'eats' }", "did you mean `east`?"),
        (
            "from = { cidr = '10.0.0.0/16', except = '10.1.0.0/24' }",
            "is not inside",
        ),
        (
            "from = { except = { cidr = '10.0.0.0/8', kind = 'pod' } }",
            "split it",
        ),
        ("from = { labels = { version = 1.10 } }", "text in quotes"),
        (
            "from = { labels = 'app=web' }",
            "no [[label_selector]] named `app=web`",
        ),
        ("ports = 80", "start with a protocol"),
        ("ports = 'tcp/65536'", "from 0 to 65535"),
        ("ports = 'tcp/90-80'", "ends before it starts"),
        ("ports = 'gre/1'", "has no ports"),
        ("tier = 'admin'", "no tier is named `admin`"),
    ] {
        let refusal = refusal(&format!("{HEAD}[[rule]]\naction = 'allow'\n{keys}"));
        let has_line = ["policy.toml:4: ", "policy.toml:6: "]
            .iter()
            .any(|p| refusal.starts_with(p));
        assert!(has_line && refusal.contains(cause), "{keys}: {refusal}");
    }
    let pod = "[[endpoint]]\ncluster = 'east'\nname = 'a'\naddresses = '10.0.0.1'\n";
    for (text, cause) in [
        (" \n".into(), "the file is empty"),
        ("version = 1".into(), "no [[cluster]]"),
        (HEAD.replace("version = 1", ""), "start the file with"),
        (HEAD.replace("= 1", "= 4"), "upgrade it"),
        (format!("{HEAD}{pod}{pod}"), "both have 10.0.0.1"),
        (format!("{HEAD}\"\\u001b[2J\" = 1"), "`\\u{1b}[2J`"),
    ] {
        assert!(refusal(&text).contains(cause), "{text}: {}", refusal(&text));
    }
}

#[test]
fn each_limit_admits_its_number_and_no_more() {
    let clusters = |n| {
        (1..n)
            .map(|n| format!("[[cluster]]\nname = '{n}'\n"))
            .collect()
    };
    let stages = |n| {
        (0..n)
            .map(|n| format!("[[stage]]\nname = '{n}'\n"))
            .collect()
    };
    let tiers = |n| {
        let names = Vec::from_iter((0..n).map(|n: usize| n.to_string()));
        format!("[[stage]]\nname = 's'\ntiers = {names:?}")
    };
    type Entries = fn(usize) -> String;
    let limits: [(Entries, usize); 3] = [(clusters, MAX_CLUSTERS), (stages, 1024), (tiers, 64)];
    for (entries, limit) in limits {
        load(format!("{HEAD}{}", entries(limit))).unwrap();
        let refusal = refusal(&format!("{HEAD}{}", entries(limit + 1)));
        assert!(
            refusal.contains(&format!("more than {limit} ")),
            "{refusal}"
        );
    }
}

#[test]
fn an_oversized_or_deeply_nested_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_TOML_BYTES + 1).unwrap();
    let message = Policy::load(file.path()).unwrap_err().to_string();
    assert!(message.contains("larger than 64 MiB"), "{message}");

    let nested = format!("{}'any'{}", "{ except = ".repeat(1000), " }".repeat(1000));
    let message = refusal(&format!(
        "{HEAD}[[rule]]\naction = 'allow'\nfrom = {nested}"
    ));
    assert!(message.starts_with("policy.toml:6: "), "{message}");
}
