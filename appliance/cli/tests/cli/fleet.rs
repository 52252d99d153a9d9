//! Mistakes in `fleet.toml`, which are found before anything connects.

use std::process::Command;

use picket_lab::needs;

use crate::support::Folder;

const EXAMPLE: &str = include_str!("../../../../config/examples/fleet.toml");

/// The example's files, of which only `pair.key` is unusable.
fn folder() -> Folder {
    let folder = Folder::with(&[("nats-password", "secret\n"), ("pair.key", "short\n")]);
    for arguments in [
        "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout fleet.key -out nats-ca.pem",
        "pkey -in fleet.key -pubout -out fleet.pub",
    ] {
        let mut openssl = Command::new("openssl");
        openssl
            .args(arguments.split(' '))
            .current_dir(folder.path());
        assert!(openssl.output().unwrap().status.success());
    }
    folder
}

fn write(folder: &Folder, text: &str) {
    let text = text
        .replace("/var/lib/picket/fleet", "policy")
        .replace(":9734", ":0");
    std::fs::write(folder.path().join("fleet.toml"), text).unwrap();
}

#[test]
fn each_mistake_is_named() {
    needs!("openssl");
    let folder = folder();
    for (right, wrong, message) in [
        ("fleet = \"prod\"", "fleet = \"prod.eu\"", "letters, digits"),
        (
            "peer = \"border-b\"",
            "peer = \"border-a\"",
            "name the other one",
        ),
        (
            "public_key_file",
            "public_keyfile",
            "did you mean `public_key_file`",
        ),
        ("[box]\nname = \"border-a\"", "", "need a [box] table"),
        ("198.51.100.3", "198.51.100.3/29", "`198.51.100.3/29`"),
        ("# lease_ms = 500", "lease_ms = 5", "from 200 to 60000"),
        ("user = \"border-a\"", "", "go together"),
        ("fleet.pub", "fleet.key", "must hold Ed25519 public keys"),
        ("nats-password", "missing", "missing"),
    ] {
        assert!(EXAMPLE.contains(right), "{right}");
        write(&folder, &EXAMPLE.replace(right, wrong));
        folder
            .run("sync --config fleet.toml")
            .exits(2)
            .warns(message);
    }
}

#[test]
fn the_example_is_read_however_it_was_saved() {
    needs!("openssl");
    let folder = folder();
    let quoted = EXAMPLE.replace("# lease_ms = 500", "lease_ms = \"500\"");
    for text in [
        EXAMPLE.into(),
        format!("\u{feff}{}", quoted.replace('\n', "\r\n")),
    ] {
        write(&folder, &text);
        // The pair's key is the last thing to be read.
        folder
            .run("sync --config fleet.toml")
            .exits(2)
            .warns("pair.key is too short");
    }
}

#[test]
fn export_that_cannot_sign_writes_nothing() {
    needs!("openssl");
    let folder = folder();
    let export = "export east=east.yaml --out out --publish fleet.toml";
    write(&folder, EXAMPLE);
    folder.run(export).exits(2).warns("add a [publish] table");
    write(
        &folder,
        &format!("{EXAMPLE}[publish]\nprivate_key_file = 'fleet.pub'\n"),
    );
    folder
        .run(export)
        .exits(2)
        .warns("is not an Ed25519 private key");
    assert!(!folder.path().join("out").exists());
}
