//! Says in words what a selector matches.

use picket_model::{Constraint, Kind, LabelSelector, Name, Selector};

use crate::names::list;

/// The most labels, values or exceptions that are spelt out.
const LISTED: usize = 5;

/// Such as `pods with app=web in namespace shop of east`.
pub(super) fn describe(selector: &Selector) -> String {
    let mut text = match (selector.required_kind(), selector.cidr) {
        (Some(Kind::Node), _) => "nodes".into(),
        (Some(_), _) => "pods".into(),
        (None, Some(range)) => range.to_string(),
        (None, None) => "any address".to_owned(),
    };
    let range = selector.required_kind().and(selector.cidr);
    let name = |it: &Option<Name>| it.as_ref().map(ToString::to_string);
    let tags = selector.tags.iter().map(ToString::to_string);
    let listed_in = (selector.listed_in.clone())
        .filter(|it| selector.cluster.as_ref() != Some(it) && selector.owner.as_ref() != Some(it));
    for (words, value) in [
        ("named", name(&selector.name)),
        ("of", name(&selector.workload)),
        ("with", labels(&selector.labels)),
        ("tagged", first_few(tags)),
        ("in namespace", name(&selector.namespace)),
        ("in namespaces with", labels(&selector.namespace_labels)),
        (
            "whose namespace is also in",
            name(&selector.namespaces_from),
        ),
        ("of", name(&listed_in)),
        ("in", name(&selector.cluster)),
        ("owned by", name(&selector.owner)),
        ("in", range.map(|it| it.to_string())),
        ("except", first_few(selector.except.iter().map(describe))),
    ] {
        text.extend(value.map(|value| format!(" {words} {value}")));
    }
    text
}

fn first_few(mut items: impl Iterator<Item = String>) -> Option<String> {
    let mut shown = Vec::from_iter(items.by_ref().take(LISTED));
    shown.extend(items.next().map(|_| "...".into()));
    (!shown.is_empty()).then(|| list(&shown))
}

/// In the syntax of `kubectl --selector`.
fn labels(selector: &LabelSelector) -> Option<String> {
    first_few(selector.iter().flat_map(|(key, it)| requirements(key, it)))
}

fn requirements(key: &Name, constraint: &Constraint) -> impl Iterator<Item = String> {
    let among = move |values: &[Name], is: &str, is_in: &str| match values {
        [value] => format!("{key}{is}{value}"),
        _ => {
            let values = first_few(values.iter().map(ToString::to_string));
            format!("{key} {is_in} ({})", values.unwrap_or_default())
        }
    };
    let not_in = Some(&constraint.not_in).filter(|it| !it.is_empty());
    let requirements = [
        (constraint.one_of.as_ref()).map(|it| among(it, "=", "in")),
        not_in.map(|it| among(it, "!=", "notin")),
        (constraint.exists).map(|exists| format!("{}{key}", if exists { "" } else { "!" })),
    ];
    requirements.into_iter().flatten()
}
