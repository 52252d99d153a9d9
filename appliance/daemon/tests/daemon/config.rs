//! Valid and invalid forms of `picket.toml`.

use std::fs;
use std::path::Path;

use picket_daemon::Config;

const PLAIN: &str = r#"policy = "/var/policy"

[[port]]
interface = "eth1"
cluster = "east"

[[port]]
interface = "eth2"
cluster = ["west", "north"]

[workers]
cores = [2, 3]
spin = true

[metrics]
listen = "0.0.0.0:9732"

[flows]
max = 5000
"#;

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picket.toml");
    fs::write(&path, text).unwrap();
    Config::load(&path).map_err(|error| error.to_string())
}

fn edited(from: &str, to: &str) -> String {
    assert!(PLAIN.contains(from), "{from}");
    PLAIN.replace(from, to)
}

#[test]
fn other_encodings_and_spellings_give_the_same_config() {
    let plain = load(PLAIN).unwrap();
    assert_eq!(plain.workers.cores, Some(vec![2, 3]));
    assert_eq!(plain.settings().flows.max.0, 5000);
    for text in [
        format!("\u{feff}{PLAIN}"),
        edited("\n", "\r\n"),
        edited("\n", " \t\n"),
        edited("[2, 3]", r#"["2", "3"]"#),
        edited("[2, 3]", r#""2-3""#),
        edited("[2, 3]", r#""2, 3""#),
        edited("true", r#""true""#),
        edited("5000", r#""5000""#),
        edited(r#""east""#, r#"["east"]"#),
        edited(r#""eth1""#, r#"["eth1"]"#),
        format!("unjudged_vlans = []\n{PLAIN}"),
        edited("0.0.0.0", ""),
        edited("/var/policy", "/var/policy/"),
    ] {
        assert_eq!(load(&text).as_ref(), Ok(&plain), "{text}");
    }
}

#[test]
fn an_error_gives_its_line_and_remedy() {
    for (from, to, expected) in [
        (
            "cores",
            "coers",
            "toml:12: unknown key `coers`: did you mean `cores`?",
        ),
        (
            "[metrics]",
            "[metric]",
            "toml:15: unknown key `metric`: did you mean `metrics`?",
        ),
        (
            "[[port]]",
            "[[ports]]",
            "unknown key `ports`: did you mean `port`?",
        ),
        (
            "interface = \"eth2\"",
            "interfaces = \"eth2\"",
            "toml:8: unknown key `interfaces`",
        ),
        (
            "max",
            "maxx",
            "toml:19: unknown key `maxx`: did you mean `max`?",
        ),
        ("[2, 3]", "[]", "toml:12: give from 1 to 128 cores"),
        (
            "[2, 3]",
            "\"0-99999999999\"",
            "toml:12: give from 1 to 128 cores",
        ),
        ("[2, 3]", "[-1]", "toml:12: `-1`: give core numbers"),
        ("[2, 3]", "[2, 2]", "cannot share core 2"),
        (
            "0.0.0.0:9732",
            "9732",
            "toml:16: `9732`: give an address and a port",
        ),
        (
            "[flows]\nmax",
            "[xdp]\nring_size",
            "toml:19: `5000`: give a power of two",
        ),
        (
            "cluster = \"east\"",
            "cluster = 'east'\nhost_services = 'tcp/ssh'",
            "toml:6: `tcp/ssh`: only pods have named ports",
        ),
        (
            "cluster = \"east\"",
            "cluster = 'east'\nhost_services = [22]",
            "toml:6: `22`: start with a protocol",
        ),
        (
            "cluster = \"east\"",
            "cluster = 'east'\nhost_services = 'tcp/22'",
            "a wire passes nothing to the box",
        ),
        ("eth2", "eth1", "both ports are eth1"),
        ("\"eth2\"", "[]", "toml:8: name one interface"),
        ("\"eth2\"", "['eth2', 'eth2']", "lists eth2 twice"),
        ("\"eth2\"", "['eth2', 'eth3']", "list equally many"),
        (
            "policy =",
            "unjudged_vlans = 0\npolicy =",
            "toml:1: `0`: give VLAN ids",
        ),
        (
            "policy =",
            "unjudged_vlans = '9-4095'\npolicy =",
            "from 1 to 4094",
        ),
        (
            "policy =",
            "unjudged_vlans = ['9-8']\npolicy =",
            "`9-8`: give VLAN ids",
        ),
        (
            "policy =",
            "mode = 'routed'\nunjudged_vlans = 9\npolicy =",
            "is for a wire",
        ),
        ("north", "east", "cluster east is behind both eth1 and eth2"),
        (
            "[[port]]\ninterface = \"eth1\"\ncluster = \"east\"",
            "",
            "two ports, not 1",
        ),
        ("cluster = \"east\"", "", "toml:3: missing field `cluster`"),
        ("policy = \"/var/policy\"", "", "missing field `policy`"),
        ("/var/policy", "", "`policy` is empty"),
    ] {
        let message = load(edited(from, to)).unwrap_err();
        assert!(
            message.contains("picket.toml") && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn routed_ports_share_a_side_only_if_they_list_the_same_clusters() {
    let with_third = |clusters| {
        load(format!(
            "mode = 'Routed'\n{PLAIN}[[port]]\ninterface = 'eth3'\ncluster = {clusters}"
        ))
    };
    let sides = |config: Config| [0, 1, 2].map(|port| config.side_of(port).0);
    assert_eq!(with_third("['north', 'west']").map(sides), Ok([0, 1, 1]));
    assert_eq!(with_third("'south'").map(sides), Ok([0, 1, 2]));
    let message = with_third("'west'").unwrap_err();
    assert!(message.contains("must list the same clusters"), "{message}");
}

#[test]
fn a_wire_pairs_members_in_order_and_a_router_takes_no_list() {
    let text = edited("\"eth1\"", "['eth1', 'eth9']").replace("\"eth2\"", "['eth2', 'eth0']");
    let config = load(&text).unwrap();
    let paired = [(0, "eth1"), (1, "eth2"), (0, "eth9"), (1, "eth0")];
    assert_eq!(Vec::from_iter(config.interfaces()), paired);
    let message = load(format!("mode = 'routed'\n{text}")).unwrap_err();
    assert!(
        message.contains("make a bond of eth1 and eth9"),
        "{message}"
    );
}

#[test]
fn unjudged_vlans_may_be_written_as_on_a_switch_and_have_a_limit() {
    let with = |vlans: &str| load(format!("unjudged_vlans = {vlans}\n{PLAIN}"));
    let plain = with("[10, '20-29']").unwrap();
    for vlans in ["'10,20-29'", "['10', ' 20 - 29', 10]"] {
        assert_eq!(with(vlans).as_ref(), Ok(&plain), "{vlans}");
    }
    let up_to = |last: u16| with(&format!("{:?}", Vec::from_iter(1..=last)));
    assert!(up_to(128).is_ok() && up_to(129).unwrap_err().contains("at most 128"));
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picket.toml");
    fs::write(
        &path,
        edited("\"/var/policy\"", "\"./rules\"\nruntime_dir = \"run\""),
    )
    .unwrap();
    let config = Config::load(&path).unwrap();
    assert_eq!(config.policy, folder.path().join("rules"));
    assert_eq!(config.state_dir(), folder.path().join("run"));
}

#[test]
fn the_examples_commented_keys_show_the_defaults() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/examples/picket.toml");
    let example = fs::read_to_string(path).unwrap();
    let uncommented = example.lines().map(|line| match line.strip_prefix("# ") {
        Some(key) if key.contains(" = ") => key,
        _ => line,
    });
    let uncommented = uncommented.collect::<Vec<_>>().join("\n");
    assert_ne!(uncommented, example.trim_end());
    assert_eq!(load(uncommented).unwrap(), load(example).unwrap());
}
