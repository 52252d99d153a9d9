//! Builds the text of small policies.

/// The start of a policy, which places the hosts' addresses in two clusters.
pub const CLUSTERS: &str = r#"version = 1

[[cluster]]
name = "east"
networks = ["10.1.0.0/16", "fd00:1::/32"]

[[cluster]]
name = "west"
networks = ["10.2.0.0/16", "fd00:2::/32"]
"#;

/// A policy under which east may open `ports` in west, and nothing else may be opened.
pub fn allowing(ports: &[&str]) -> String {
    format!("{CLUSTERS}{}", rule("allow", "east", "west", ports))
}

/// A rule from one cluster to another.
pub fn rule(action: &str, from: &str, to: &str, ports: &[&str]) -> String {
    format!(
        "\n[[rule]]\naction = {action:?}\nfrom = {{ cluster = {from:?} }}\n\
         to = {{ cluster = {to:?} }}\nports = {ports:?}\n"
    )
}
