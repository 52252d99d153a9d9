//! Reads the ports from a `picket.toml` that has an error, so that a typo cannot leave them open.

use std::path::Path;

use picket_engine::settings;
use picket_model::text;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::{self, Config, Mode, Port};
use crate::host_services;

const MAX_BYTES: u64 = 1 << 20;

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
    let file = DeTable::parse_recoverable(text).0.into_inner();
    let mut config: Config = text::parse_toml(path, "policy = 'unused'").ok()?;
    if let Some(mode) = file.get("mode") {
        // A routed port's guards stop a bridge too, and leave its `host_services` open.
        config.mode = read(mode).unwrap_or(Mode::Routed);
    }
    let ports = file.get("port")?;
    config.ports = match ports.get_ref().as_array() {
        Some(list) => list.iter().filter_map(port).collect(),
        None => Vec::from_iter(port(ports)),
    };
    let enforcement = file.get("enforcement");
    let mode = enforcement.and_then(|table| read(table.get_ref().get("mode")?));
    (!config.ports.is_empty()).then_some(Salvaged {
        config,
        says_audit: mode == Some(settings::Mode::Audit),
    })
}

fn port(table: &Spanned<DeValue<'_>>) -> Option<Port> {
    let value = |key: &str| Some(table.get_ref().get(key)?.clone().into_deserializer());
    let services = value("host_services").and_then(|list| host_services::deserialize(list).ok());
    Some(Port {
        interfaces: config::members(value("interface")?).ok()?,
        clusters: Vec::new(),
        host_services: services.unwrap_or_default(),
    })
}

fn read<'de, T: Deserialize<'de>>(value: &Spanned<DeValue<'de>>) -> Option<T> {
    T::deserialize(value.clone().into_deserializer()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "mode = 'routed'\npolicy = 'policy'\n\
        [[port]]\ninterface = 'eth1'\ncluster = 'east'\nhost_services = 'tcp/22'\n\
        [[port]]\ninterface = ['eth2']\ncluster = 'west'\n\
        [workers]\ncores = [2, 3]\n[enforcement]\nmode = 'audit'\n";

    #[test]
    fn the_ports_are_found_despite_a_typo() {
        for (right, wrong, says_audit) in [
            ("'audit'", "enforce", false),
            ("'audit'", "'enforce", false),
            ("'audit'", "\u{201c}enforce\u{201d}", false),
            ("[enforcement]", "[enforcment]", false),
            ("[2, 3]", "[2 3]", true),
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
