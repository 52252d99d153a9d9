//! Reads the ports from a `picket.toml` that has an error, so that a typo cannot leave them open.

use std::path::Path;

use picket_engine::settings;
use picket_model::text;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::config::{self, Config, Mode, Port};
use crate::host_services;

/// These bound the work, since the text is parsed again for each line.
const MAX_BYTES: u64 = 1 << 20;
const MAX_LINES: usize = 1000;
const MAX_LINES_OF_A_VALUE: usize = 40;
const MAX_BAD_LINES: usize = 20;

pub struct Salvaged {
    /// Only its mode and its ports' interfaces and services are the file's. It enforces, and is
    /// fit only for closing those ports.
    pub config: Config,
    /// The file asks for audit mode.
    pub says_audit: bool,
}

/// `None` if not even one port can be made out.
pub fn salvage(path: &Path) -> Option<Salvaged> {
    from_text(path, &text::read(path, MAX_BYTES).ok()?)
}

fn from_text(path: &Path, text: &str) -> Option<Salvaged> {
    let file = without_bad_lines(text);
    let mut config: Config = text::parse_toml(path, "policy = 'unused'").ok()?;
    let mut top = (text.lines().map(str::trim)).take_while(|line| !line.starts_with('['));
    if top.any(|line| line.starts_with("mode")) || file.contains_key("mode") {
        // A routed port's guards stop a bridge too, and leave its `host_services` open.
        config.mode = read(file.get("mode")).unwrap_or(Mode::Routed);
    }
    config.ports = match file.get("port")? {
        Value::Array(tables) => tables.iter().filter_map(port).collect(),
        table => Vec::from_iter(port(table)),
    };
    let mode = read(file.get("enforcement").and_then(|table| table.get("mode")));
    (!config.ports.is_empty()).then_some(Salvaged {
        config,
        says_audit: mode == Some(settings::Mode::Audit),
    })
}

/// The TOML parser's own recovery can lose all that follows an error.
fn without_bad_lines(text: &str) -> Table {
    let is_content = |line: &&str| !(line.is_empty() || line.starts_with('#'));
    let lines = text.lines().map(str::trim).filter(is_content);
    let lines = Vec::from_iter(lines.take(MAX_LINES));
    let (mut kept, mut table) = (String::new(), Table::new());
    let (mut at, mut bad_lines) = (0, 0);
    while at < lines.len() && bad_lines < MAX_BAD_LINES {
        let mut ends = (at + 1..=lines.len()).take(MAX_LINES_OF_A_VALUE);
        let extend = |end| {
            let longer = format!("{kept}\n{}", lines[at..end].join("\n"));
            Some((end, longer.parse().ok()?, longer))
        };
        match ends.find_map(extend) {
            Some(found) => (at, table, kept) = found,
            None => (at, bad_lines) = (at + 1, bad_lines + 1),
        }
    }
    table
}

fn port(table: &Value) -> Option<Port> {
    let services = table.get("host_services").cloned();
    let services = services.and_then(|list| host_services::deserialize(list).ok());
    Some(Port {
        interfaces: config::members(table.get("interface")?.clone()).ok()?,
        clusters: Vec::new(),
        host_services: services.unwrap_or_default(),
    })
}

fn read<T: DeserializeOwned>(value: Option<&Value>) -> Option<T> {
    value?.clone().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "mode = 'routed'\npolicy = 'policy'\n\
        [[port]]\ninterface = 'eth1'\ncluster = 'east'\nhost_services = 'tcp/22'\n\
        [[port]]\ninterface = [\n'eth2',\n]\ncluster = 'west'\n\
        [workers]\ncores = [2, 3]\n[enforcement]\nmode = 'audit'\n";

    #[test]
    fn the_ports_are_found_despite_a_typo() {
        for (right, wrong, says_audit) in [
            ("'audit'", "enforce", false),
            ("'audit'", "'enforce", false),
            ("'audit'", "\u{201c}enforce\u{201d}", false),
            ("[enforcement]", "[enforcment]", false),
            ("[2, 3]", "[2, 3", true),
            ("cores =", "cores:", true),
            ("'routed'", "routed", true),
            ("[2, 3]", "[2]\n[workers]", true),
            ("'policy'", "/var/lib/picket/policy", true),
            ("policy = ", "policy: ", true),
            ("'routed'", "'router'", true),
            ("cluster = 'east'", "clusters = 'east'", true),
            ("'east'", "'east", true),
            ("'west'", "'west'\nhost_services = 'tcp/ssh'", true),
        ] {
            let found = from_text(Path::new("x"), &FILE.replace(right, wrong)).expect(wrong);
            let config = found.config;
            let names = Vec::from_iter(config.interfaces().map(|(_, name)| name));
            assert_eq!(names, ["eth1", "eth2"], "{wrong}");
            assert_eq!(config.ports[0].host_services.len(), 1, "{wrong}");
            assert_eq!(config.mode, Mode::Routed, "{wrong}");
            assert_eq!(found.says_audit, says_audit, "{wrong}");
        }
        assert!(from_text(Path::new("x"), "[[port]]\ncluster = 'east'").is_none());
    }
}
