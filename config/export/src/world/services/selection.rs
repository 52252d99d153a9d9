//! Finds the pods that each Service's selector matches.

use std::collections::BTreeMap;

use compact_str::format_compact;
use picket_model::Document;

use crate::notice::NoticeKind;
use crate::world::budget::{Allowance, Metered, STEP};
use crate::world::cluster::ClusterState;
use crate::world::label_index::LabelIndex;
use crate::world::served::Served;

/// Sets `selected` in each of `services`, which are in order of namespace.
pub fn select(cluster: &ClusterState<'_>, services: &mut [Served<'_>], out: &mut Document) {
    let mut pods = BTreeMap::<&str, Vec<usize>>::new();
    for (at, listed) in cluster.pods.iter().enumerate() {
        pods.entry(&listed.pod.key.namespace).or_default().push(at);
    }
    for services in services.chunk_by_mut(|a, b| a.service.key.namespace == b.service.key.namespace)
    {
        let namespace = &services[0].service.key.namespace;
        let Some(pods) = pods.get(namespace.as_str()) else {
            continue;
        };
        // Many broad selectors multiply with many pods. A namespace's Services pay together.
        let allowance = cluster.budget.allowance(namespace);
        if let Err(over) = select_in_namespace(cluster, services, pods, &allowance) {
            services.iter_mut().for_each(|it| it.selected = Vec::new());
            let origin = format_compact!("Services of {}/{namespace}", cluster.name());
            let message = format!(
                "{over}, so they select no pods, and those without an EndpointSlice are denied"
            );
            NoticeKind::OverLimit.report(out, &origin, message);
        }
    }
}

fn select_in_namespace(
    cluster: &ClusterState<'_>,
    services: &mut [Served<'_>],
    pods: &[usize],
    allowance: &Allowance<'_>,
) -> Metered {
    let selecting = services.iter_mut();
    let mut selecting: Vec<_> = selecting
        .filter(|it| !it.service.spec.selector.is_empty())
        .collect();
    let selectors = selecting.iter().map(|it| it.service);
    let index = LabelIndex::new(selectors.map(|it| (None, it.spec.selector.pairs().collect())));
    for &at in pods {
        let pod = cluster.pods[at].pod;
        let port_names = pod.spec.ports.iter().count();
        for candidate in index.candidates(&pod.key.namespace, pod.meta.labels.pairs()) {
            let (served, mut steps) = (&mut selecting[candidate], 0);
            let mut wanted = served.service.spec.selector.pairs().inspect(|_| steps += 1);
            if wanted.all(|(key, value)| pod.meta.label(key) == Some(value)) {
                served.selected.push(at);
                // Resolving the Service's target ports reads each of the pod's port names.
                steps += port_names;
            }
            allowance.spend(steps * STEP)?;
        }
    }
    Ok(())
}
