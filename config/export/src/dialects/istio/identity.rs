//! Turns conditions on a source's identity into selectors.
//!
//! A principal is `DOMAIN/ns/NAMESPACE/sa/ACCOUNT`. The domain is the same for a whole cluster, so a
//! pattern comes down to clusters, and to constraints on a pod's namespace and service account.

use picket_model::{Constraint, Name, Pattern, Selector, Substring};

use crate::objects::Entry;
use crate::objects::istio::{Part, Policy, Rule, Values};
use crate::world::budget::{Allowance, Metered, STEP};
use crate::world::{ClusterState, NAMESPACE_LABEL, SERVICE_ACCOUNT_LABEL, World};

/// The default trust domain. In a policy it also stands for the mesh's own.
const LOCAL: &str = "cluster.local";

/// The pods that have an identity for one policy.
pub struct Identities<'a> {
    /// Each cluster whose pods do, with the names of its trust domain.
    clusters: Vec<(&'a Name, Vec<&'a str>)>,
    namespace: &'a Name,
}

/// Some pods of one cluster.
#[derive(Clone)]
struct Pods<'a> {
    cluster: &'a Name,
    namespace: Constraint,
    account: Constraint,
}

fn domain<'a>(cluster: &'a ClusterState<'_>) -> &'a str {
    cluster.config.trust_domain.as_deref().unwrap_or(LOCAL)
}

impl<'a> Identities<'a> {
    pub fn new(
        world: &'a World<'_>,
        own: &'a ClusterState<'_>,
        policy: &'a Entry<Policy>,
        allowance: &Allowance<'_>,
    ) -> Metered<Self> {
        let mut named = hashbrown::HashSet::new();
        for condition in policy.spec.rules.iter().flat_map(Rule::conditions) {
            if let Values::Identity(Part::Principal | Part::TrustDomain, patterns) =
                &condition.values
            {
                allowance.spend(patterns.len() * STEP)?;
                let anchored = patterns
                    .iter()
                    .filter(|it| !matches!(it, Pattern::Suffix(_)));
                named.extend(anchored.filter_map(|it| it.text().split('/').next()));
            }
        }
        let clusters = world.clusters.iter().filter_map(|cluster| {
            let (name, theirs) = (cluster.name(), domain(cluster));
            let is_foreign = theirs != domain(own) && theirs != LOCAL;
            let has_identity = name == own.name()
                || own.sameness_peers.contains(name)
                || cluster.config.istio_mesh && is_foreign && named.contains(theirs);
            let alias = (!is_foreign && theirs != LOCAL).then_some(LOCAL);
            has_identity.then(|| (name, [theirs].into_iter().chain(alias).collect()))
        });
        Ok(Self {
            clusters: clusters.collect(),
            namespace: &policy.key.namespace,
        })
    }

    /// The sources that meet all of `conditions`, each of which may be negated. A source without an
    /// identity meets only the negated ones.
    pub fn select<'c>(
        &self,
        conditions: impl Iterator<Item = (bool, Part, &'c [Pattern])>,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<Selector>> {
        let (mut wanted, mut unwanted) = (None::<Vec<Pods>>, Vec::new());
        for (is_negated, part, patterns) in conditions {
            let mut matching = Vec::new();
            for pattern in patterns {
                allowance
                    .spend(self.clusters.len() * (size_of::<Pods>() + pattern.text().len()))?;
                matching.extend(self.matching(part, pattern));
            }
            match (is_negated, &wanted) {
                (true, _) => unwanted.append(&mut matching),
                (false, None) => wanted = Some(matching),
                (false, Some(so_far)) => wanted = Some(intersect(so_far, &matching, allowance)?),
            }
        }
        let Some(wanted) = wanted else {
            return Ok(vec![Selector {
                except: unwanted.iter().map(Pods::selector).collect(),
                ..Selector::default()
            }]);
        };
        let selectors = wanted.iter().map(|pods| {
            let except = intersect(std::slice::from_ref(pods), &unwanted, allowance)?;
            Ok(Selector {
                except: except.iter().map(Pods::selector).collect(),
                ..pods.selector()
            })
        });
        selectors.collect()
    }

    fn matching(&self, part: Part, pattern: &Pattern) -> impl Iterator<Item = Pods<'a>> {
        let any = Constraint::default;
        self.clusters.iter().filter_map(move |(cluster, domains)| {
            let (namespace, account) = match part {
                Part::Principal => domains.iter().find_map(|it| principal(pattern, it))?,
                Part::TrustDomain => {
                    let wanted = constraint(pattern);
                    (domains.iter().any(|it| wanted.admits(Some(it)))).then(|| (any(), any()))?
                }
                Part::Namespace => (constraint(pattern), any()),
                Part::Account => {
                    let text = pattern.text();
                    let (namespace, name) = text.split_once('/').unwrap_or((self.namespace, text));
                    (exactly(namespace), exactly(name))
                }
            };
            Some(Pods {
                cluster,
                namespace,
                account,
            })
        })
    }
}

fn exactly(text: &str) -> Constraint {
    Constraint::one_of([text])
}

fn with_substring(text: &str, kind: fn(Name) -> Substring) -> Constraint {
    Constraint {
        matches: Vec::from_iter((!text.is_empty()).then(|| kind(text.into()))),
        ..Constraint::default()
    }
}

fn constraint(pattern: &Pattern) -> Constraint {
    match pattern {
        Pattern::Prefix(text) => with_substring(text, Substring::StartsWith),
        Pattern::Suffix(text) => with_substring(text, Substring::EndsWith),
        _ => exactly(pattern.text()),
    }
}

/// The namespaces and accounts whose principal in `domain` matches `pattern`, if any does. Neither
/// name can contain a slash.
fn principal(pattern: &Pattern, domain: &str) -> Option<(Constraint, Constraint)> {
    let (any, text, head) = (Constraint::default, pattern.text(), format!("{domain}/ns/"));
    let starting = |text| with_substring(text, Substring::StartsWith);
    let ending = |text| with_substring(text, Substring::EndsWith);
    Some(match pattern {
        Pattern::Prefix(_) if head.starts_with(text) => (any(), any()),
        Pattern::Prefix(_) => {
            let rest = text.strip_prefix(&head)?;
            match rest.split_once('/') {
                None => (starting(rest), any()),
                Some((namespace, tail)) if "sa/".starts_with(tail) => (exactly(namespace), any()),
                Some((namespace, tail)) => {
                    (exactly(namespace), starting(tail.strip_prefix("sa/")?))
                }
            }
        }
        Pattern::Suffix(_) => match text.rsplit_once('/') {
            None => (any(), ending(text)),
            Some((before, account)) if "/sa".ends_with(before) => (any(), exactly(account)),
            Some((before, account)) => {
                let rest = before.strip_suffix("/sa")?;
                let namespace = match rest.rfind('/').map(|at| rest.split_at(at + 1)) {
                    None => ending(rest),
                    Some((start, name)) => head.ends_with(start).then(|| exactly(name))?,
                };
                (namespace, exactly(account))
            }
        },
        _ => {
            let (namespace, account) = text.strip_prefix(&head)?.split_once("/sa/")?;
            (exactly(namespace), exactly(account))
        }
    })
}

fn intersect<'a>(
    one: &[Pods<'a>],
    other: &[Pods<'a>],
    allowance: &Allowance<'_>,
) -> Metered<Vec<Pods<'a>>> {
    let both = |one: &Constraint, other: &Constraint| {
        // A constraint has either one exact value, or substrings.
        for (exact, rest) in [(one, other), (other, one)] {
            if let Some([value]) = exact.one_of.as_deref() {
                return rest.admits(Some(value)).then(|| exact.clone());
            }
        }
        let mut both = one.clone();
        both.require(other);
        Some(both)
    };
    let mut shared = Vec::new();
    for (one, other) in one
        .iter()
        .flat_map(|one| other.iter().map(move |it| (one, it)))
    {
        allowance.spend(STEP)?;
        if one.cluster == other.cluster {
            allowance.spend(one.bytes() + other.bytes())?;
            let found =
                both(&one.namespace, &other.namespace).zip(both(&one.account, &other.account));
            shared.extend(found.map(|(namespace, account)| Pods {
                cluster: one.cluster,
                namespace,
                account,
            }));
        }
    }
    Ok(shared)
}

impl Pods<'_> {
    fn bytes(&self) -> usize {
        let values = self.namespace.values().chain(self.account.values());
        STEP + values.map(|it| size_of_val(it) + it.len()).sum::<usize>()
    }

    fn selector(&self) -> Selector {
        let on = |key: &str, constraint: &Constraint| {
            let is_needed = *constraint != Constraint::default();
            is_needed
                .then(|| (Name::from(key), constraint.clone()))
                .into_iter()
                .collect()
        };
        let mut selector = Selector {
            listed_in: Some(self.cluster.clone()),
            labels: on(SERVICE_ACCOUNT_LABEL, &self.account),
            ..Selector::default()
        };
        match self.namespace.one_of.as_deref() {
            Some([name]) => selector.namespace = Some(name.clone()),
            _ => selector.namespace_labels = on(NAMESPACE_LABEL, &self.namespace),
        }
        selector
    }
}
