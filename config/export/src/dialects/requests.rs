//! Applies `encrypted_http` and `strict` to the rules of every dialect that have conditions on
//! requests, and reports those rules.

use hashbrown::{HashMap, HashSet};
use picket_model::{Action, AllowOrDeny, Document, Ports, Protocol, Rule, RuleOwners};

use crate::config::Config;
use crate::notice::NoticeKind;

const WITHHELD: &str = "it has conditions on requests, so with `strict` it grants nothing under \
                        them, and denies whole connections";
const HTTP: &str = "it has conditions on HTTP requests, so picket inspects its connections and \
                    denies TLS on them. If a mesh encrypts them and checks the conditions itself, \
                    set `encrypted_http = \"allow\"` for the cluster; if not, set it to \"deny\"";
const SERVER_NAME: &str = "it has conditions on TLS server names, so picket inspects its \
                           connections, and denies those that are neither TLS nor HTTP";

pub fn apply_settings(config: &Config, out: &mut Document) {
    let owners = RuleOwners::new(&out.stages);
    let clusters = config.clusters.iter();
    let settings: HashMap<_, _> = clusters.map(|it| (&it.name, it.encrypted_http)).collect();
    let mut notices = HashSet::new();
    out.rules.retain_mut(|rule| {
        if rule.requests.is_none() {
            return true;
        }
        let setting = owners.of_rule(rule).and_then(|name| *settings.get(name)?);
        let message = match (config.strict, rule.tests_http(), setting) {
            (true, ..) => WITHHELD,
            (_, false, _) => SERVER_NAME,
            (_, true, None) => HTTP,
            (_, true, Some(setting)) => {
                rule.encrypted_http = setting;
                return true;
            }
        };
        notices.insert((rule.origin.clone(), message));
        !config.strict || rule.action != Action::Allow && deny_whole_connections(rule)
    });
    let kind = match config.strict {
        true => NoticeKind::Unenforceable,
        false => NoticeKind::Inspected,
    };
    for (origin, message) in notices {
        kind.report(out, &origin, message);
    }
}

/// Removes the conditions of `rule`, and keeps it to TCP. Returns whether it still has a port.
fn deny_whole_connections(rule: &mut Rule) -> bool {
    (rule.requests, rule.encrypted_http) = (None, AllowOrDeny::Deny);
    rule.ports.retain_mut(|ports| match ports {
        Ports::Any => {
            *ports = Ports::all(Protocol::TCP);
            true
        }
        Ports::Range { protocol, .. } => *protocol == Protocol::TCP,
        Ports::Named { protocol, .. } => *protocol.get_or_insert(Protocol::TCP) == Protocol::TCP,
    });
    !rule.ports.is_empty()
}
