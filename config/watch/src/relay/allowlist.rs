//! The requests that the proxy and the agent forward, even if their own account has more rights:
//! get, list and watch on the kinds in `deploy/kubernetes/reader.yaml`, and API discovery.

use hyper::StatusCode;
use picket_export::{Kind, Scope, UnsupportedKind};
use picket_service::response::HttpError;

use crate::api::{group_path, watched_kinds};

const MAX_TARGET_BYTES: usize = 8 << 10;

const PARAMETERS: &[&str] = &[
    "allowWatchBookmarks",
    "continue",
    "limit",
    "resourceVersion",
    "timeoutSeconds",
    "watch",
];

/// Returns the path and query to forward. The query is encoded again, so that the API server cannot
/// parse it differently from this check.
pub fn check(target: &str) -> Result<String, HttpError> {
    let forbidden = |message: &str| Err(HttpError::new(StatusCode::FORBIDDEN, message));
    if target.len() > MAX_TARGET_BYTES {
        return forbidden("the request is too long");
    }
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if !is_discovery_or_count(path) && !watched_kinds().any(|kind| belongs_to(kind, path)) {
        return forbidden(&format!(
            "picket relays only the kinds that it needs, not {path}"
        ));
    }
    let mut rewritten = form_urlencoded::Serializer::new(String::new());
    for (key, value) in form_urlencoded::parse(query.as_bytes()) {
        if !PARAMETERS.contains(&&*key) {
            return forbidden(&format!("picket does not relay the parameter `{key}`"));
        }
        rewritten.append_pair(&key, &value);
    }
    Ok(format!("{path}?{}", rewritten.finish()))
}

/// Discovery of a group that picket knows, or a list of a policy kind that it only counts. Both are
/// allowed in every version, since the exporter looks for versions that it cannot read.
fn is_discovery_or_count(path: &str) -> bool {
    let mut unsupported = UnsupportedKind::ALL.iter();
    match path.split('/').collect::<Vec<_>>()[..] {
        ["", "apis"] => true,
        ["", "apis", group, version] if is_name(group) && is_name(version) => {
            watched_kinds().any(|kind| kind.group() == group)
                || unsupported.any(|kind| kind.group == group)
        }
        ["", "apis", group, version, plural] if is_name(version) => {
            unsupported.any(|kind| kind.group == group && kind.plural == plural)
        }
        _ => false,
    }
}

fn belongs_to(kind: Kind, path: &str) -> bool {
    let within = |version: &&str| path.strip_prefix(&group_path(kind.group(), version));
    kind.versions().iter().filter_map(within).any(|rest| {
        let segments: Vec<&str> = rest.split('/').collect();
        let resource = match segments[..] {
            [""] => return true,
            ["", "namespaces", namespace, ref resource @ ..]
                if kind.scope() == Scope::Namespaced && is_name(namespace) =>
            {
                resource
            }
            ["", ref resource @ ..] => resource,
            _ => return false,
        };
        match *resource {
            [plural] => plural == kind.plural(),
            [plural, name] => plural == kind.plural() && is_name(name),
            _ => false,
        }
    })
}

/// Refuses percent escapes and `..`, which could turn a name into another path.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_of_needed_kinds_pass() {
        for path in [
            "/apis",
            "/apis/kuma.io/v1alpha1",
            "/apis/kuma.io/v2",
            "/apis/cilium.io/v2/ciliumnetworkpolicies",
            "/api/v1/pods",
            "/api/v1/namespaces/shop",
            "/api/v1/namespaces/shop/pods/web-0",
            "/apis/networking.k8s.io/v1/networkpolicies",
        ] {
            assert_eq!(check(path).unwrap(), format!("{path}?"));
        }
        let admitted = check("/api/v1/pods?watch=1&continue=a;b#c").unwrap();
        assert_eq!(admitted, "/api/v1/pods?watch=1&continue=a%3Bb%23c");
    }

    #[test]
    fn everything_else_is_forbidden() {
        for target in [
            "",
            "/api/v1/secrets",
            "/api/v1/configmaps",
            "/api/v1/namespaces/shop/secrets",
            "/api/v1/namespaces/pods/secrets/pods",
            "/api/v1/namespaces/shop/status",
            "/api/v1/namespaces/shop/pods/web/log",
            "/api/v1/namespaces/shop/pods/web/exec",
            "/api/v1/namespaces/shop/pods/web%2Flog",
            "/api/v1/namespaces/shop/pods/../secrets",
            "/api/v1/namespaces/../pods",
            "/api/v1/nodes/a/proxy",
            "/api/v1/watch/secrets",
            "/api/v1//pods",
            "/apis/cilium.io/v2/ciliumidentities",
            "/apis/cilium.io/../ciliumnetworkpolicies",
            "/api/v1x/pods",
            "/apis/apps/v1/deployments",
            "/apis/rbac.authorization.k8s.io/v1",
            "/api/v1/pods?command=sh",
            "@other.example/api/v1/pods",
            &format!("/api/v1/pods?continue={}", "a".repeat(MAX_TARGET_BYTES)),
        ] {
            assert_eq!(
                check(target).unwrap_err().status,
                StatusCode::FORBIDDEN,
                "{target}"
            );
        }
    }
}
