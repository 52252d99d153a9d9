//! Two large clusters under selector rules. A workload has ten pods, and a namespace five workloads.

use std::net::{IpAddr, Ipv4Addr};

use fastrand::Rng;
use picket_model::{
    Action, AllowOrDeny, Cluster, Constraint, Document, End, Endpoint, Isolation, LabelSelector,
    Labels, Name, Namespace, Port, Protocol, Rule, Selector, Stage,
};

pub const CLUSTERS: [&str; 2] = ["east", "west"];
pub const REPLICAS: usize = 10;
const WORKLOADS: usize = 5;
const TEAMS: usize = 100;

/// Workloads that are next to each other are in different clusters.
#[derive(Clone, Copy, PartialEq)]
pub struct Workload(usize);

impl Workload {
    pub fn cluster(self) -> usize {
        self.0 % 2
    }

    fn namespace_number(self) -> usize {
        self.0 / 2 / WORKLOADS
    }

    pub fn namespace(self) -> Name {
        format!("namespace-{}", self.namespace_number()).into()
    }

    fn team(self) -> Name {
        format!("team-{}", self.namespace_number() % TEAMS).into()
    }

    /// The same few names recur in every namespace.
    pub fn app(self) -> Name {
        ["web", "api", "db", "cache", "queue"][self.0 / 2 % WORKLOADS].into()
    }

    pub fn address(self, replica: usize) -> IpAddr {
        let host = self.cluster() << 23 | (self.0 / 2 * REPLICAS + replica + 1);
        Ipv4Addr::from(10 << 24 | host as u32).into()
    }

    fn pod(self, replica: usize) -> Endpoint {
        let name = Name::from(format!("{}-{:010x}-{replica:05}", self.app(), self.0));
        Endpoint {
            cluster: CLUSTERS[self.cluster()].into(),
            namespace: self.namespace(),
            uid: Some(format!("{:08x}-0000-4000-8000-{replica:012x}", self.0).into()),
            workload: Some(format!("Deployment/{}", self.app()).into()),
            addresses: vec![self.address(replica)],
            labels: Labels::from_iter([
                ("app", self.app()),
                ("app.kubernetes.io/managed-by", "Helm".into()),
                ("pod-template-hash", format!("{:010x}", self.0).into()),
            ]),
            ports: [("http", vec![Port::new(Protocol::TCP, 8080)])]
                .into_iter()
                .collect(),
            name,
            ..Endpoint::default()
        }
    }

    fn selector(self) -> Selector {
        Selector {
            listed_in: Some(CLUSTERS[self.cluster()].into()),
            namespace: Some(self.namespace()),
            labels: wanting("app", self.app()),
            ..Selector::default()
        }
    }
}

/// A rule's two workloads and port.
pub struct Grant {
    pub client: Workload,
    pub server: Workload,
    pub port: Port,
}

pub struct Clusters {
    pub document: Document,
    pub grants: Vec<Grant>,
}

impl Clusters {
    /// Two rules for every three pods.
    pub fn new(pods: usize) -> Self {
        let workloads = || (0..pods / REPLICAS).map(Workload);
        let mut document = Document::default();
        for (name, range) in CLUSTERS.into_iter().zip(["10.0.0.0/9", "10.128.0.0/9"]) {
            document.clusters.push(Cluster {
                name: name.into(),
                pod_cidrs: range.parse().into_iter().collect(),
                ..Cluster::default()
            });
            document.stages.push(Stage {
                name: name.into(),
                subject: End::Destination,
                view: Some(name.into()),
                default: AllowOrDeny::Allow,
                ..Stage::default()
            });
        }
        for workload in workloads() {
            (document.endpoints).extend((0..REPLICAS).map(|replica| workload.pod(replica)));
            let cluster = Name::from(CLUSTERS[workload.cluster()]);
            document.isolations.push(Isolation {
                origin: origin(workload),
                stage: cluster.clone(),
                tier: "rules".into(),
                subjects: vec![workload.selector()],
            });
            if (workload.0 / 2).is_multiple_of(WORKLOADS) {
                document.namespaces.push(Namespace {
                    cluster,
                    name: workload.namespace(),
                    labels: Labels::from_iter([("team", workload.team())]),
                });
            }
        }
        let (rng, count) = (&mut Rng::with_seed(1), pods * 2 / 3);
        let grant = |at| {
            let server = Workload(at * (pods / REPLICAS) / count);
            Grant {
                client: Workload(rng.usize(..pods / REPLICAS / 2) * 2 + 1 - server.cluster()),
                server,
                port: Port::new(Protocol::TCP, rng.u16(8000..8100)),
            }
        };
        let grants: Vec<_> = (0..count).map(grant).collect();
        document.rules = grants.iter().enumerate().map(rule).collect();
        Self { document, grants }
    }
}

/// One rule in ten admits a whole team, and one in a hundred nearly everyone.
fn rule((at, grant): (usize, &Grant)) -> Rule {
    let from = match at % 100 {
        0 => Selector {
            labels: wanting("app.kubernetes.io/managed-by", "Helm".into()),
            ..Selector::default()
        },
        1..=10 => Selector {
            namespace_labels: wanting("team", grant.client.team()),
            ..Selector::default()
        },
        _ => grant.client.selector(),
    };
    Rule {
        origin: origin(grant.server),
        name: format!("ingress[{at}]").into(),
        stage: CLUSTERS[grant.server.cluster()].into(),
        tier: "rules".into(),
        action: Action::Allow,
        from: vec![from],
        to: vec![grant.server.selector()],
        ports: vec![grant.port.into()],
        requests: None,
        encrypted_http: Default::default(),
        border: None,
    }
}

fn origin(workload: Workload) -> Name {
    let cluster = CLUSTERS[workload.cluster()];
    format!(
        "NetworkPolicy {cluster}/{}/{}",
        workload.namespace(),
        workload.app()
    )
    .into()
}

fn wanting(key: &str, value: Name) -> LabelSelector {
    LabelSelector::from_iter([(key, Constraint::one_of([value]))])
}
