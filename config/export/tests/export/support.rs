//! Builds manifests briefly, and checks the verdicts of their export.

use std::collections::BTreeMap;
use std::path::Path;

use picket_analysis::explain::{self, Depth, Explainer, Question};
use picket_export::{Config, Inventories, Source};
use picket_model::{Error, Policy, RequestMatch};
use serde_json::{Value, json};

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// `id` is `name` or `namespace/name`, and `body` is YAML for the other top-level fields.
pub fn object(api_version: &str, kind: &str, id: &str, body: &str) -> Value {
    let metadata = match id.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": id}),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).with(body)
}

pub trait Manifest: Sized {
    /// Merges in the fields of a YAML mapping, given without its braces.
    fn with(self, fields: &str) -> Value;

    fn labels(self, labels: &str) -> Value {
        self.with(&format!("metadata: {{labels: {{{labels}}}}}"))
    }

    fn spec(self, fields: &str) -> Value {
        self.with(&format!("spec: {{{fields}}}"))
    }
}

impl Manifest for Value {
    fn with(mut self, fields: &str) -> Value {
        fn merge(into: &mut Value, from: Value) {
            match from {
                Value::Object(fields) if into.is_object() => {
                    fields
                        .into_iter()
                        .for_each(|(key, value)| merge(&mut into[key], value));
                }
                other => *into = other,
            }
        }
        merge(
            &mut self,
            yaml(&format!("{{{}}}", fields.replace('\n', " "))),
        );
        self
    }
}

pub fn namespace(name: &str, labels: &str) -> Value {
    object("v1", "Namespace", name, "").labels(labels)
}

/// A running pod, labelled `app` with its name. `addresses` are separated by spaces.
pub fn pod(id: &str, addresses: &str) -> Value {
    let mut pod =
        object("v1", "Pod", id, "").labels(&format!("app: {}", id.rsplit('/').next().unwrap()));
    let addresses: Vec<_> = addresses.split(' ').map(|ip| json!({"ip": ip})).collect();
    pod["status"] = json!({"phase": "Running", "podIPs": addresses});
    pod
}

pub fn node(name: &str, address: &str) -> Value {
    let status = format!("status: {{addresses: [{{type: InternalIP, address: '{address}'}}]}}");
    object("v1", "Node", name, &status)
}

pub fn service(id: &str, spec: &str) -> Value {
    object("v1", "Service", id, "").spec(spec)
}

/// A slice of the Service `id`, as the controller makes it.
pub fn slice(id: &str, body: &str) -> Value {
    let name = id.rsplit('/').next().unwrap();
    object("discovery.k8s.io/v1", "EndpointSlice", id, body).labels(&format!(
        "kubernetes.io/service-name: {name},
         endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io"
    ))
}

pub fn netpol(id: &str, spec: &str) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", id, "").spec(spec)
}

/// One of the kinds that picket serves itself.
pub fn ours(kind: &str, id: &str, body: &str) -> Value {
    object("picket.internal/v1alpha1", kind, id, body)
}

/// The `requests` of a rule that is written by hand with this value.
pub fn requests_of(value: &str) -> Option<Vec<RequestMatch>> {
    let text = format!(
        "version = 3\n[[cluster]]\nname = 'a'\n[[rule]]\naction = 'allow'\nrequests = {value}"
    );
    let policy = Policy::parse(Path::new("requests.toml"), &text).unwrap();
    policy.rules().next().unwrap().requests.clone()
}

/// Clusters and their settings. Adding to one leaves it as it was.
#[derive(Clone, Default)]
pub struct Clusters {
    config: String,
    pub objects: BTreeMap<&'static str, Vec<Value>>,
}

pub fn east(objects: impl IntoIterator<Item = Value>) -> Clusters {
    Clusters::default().east(objects)
}

impl Clusters {
    pub fn add(&self, cluster: &'static str, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut all = self.clone();
        all.objects.entry(cluster).or_default().extend(objects);
        all
    }

    pub fn east(&self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.add("east", objects)
    }

    pub fn west(&self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.add("west", objects)
    }

    /// Changes the objects called `name` in `cluster`.
    pub fn edit(&self, cluster: &str, name: &str, fields: &str) -> Self {
        let mut all = self.clone();
        let objects = all.objects.get_mut(cluster).unwrap().iter_mut();
        let named: Vec<_> = objects
            .filter(|object| object["metadata"]["name"] == name)
            .collect();
        assert!(!named.is_empty(), "no object is called {name}");
        named
            .into_iter()
            .for_each(|object| *object = object.take().with(fields));
        all
    }

    pub fn config(&self, text: &str) -> Self {
        let (config, objects) = (text.into(), self.objects.clone());
        Self { config, objects }
    }

    pub fn read(&self) -> Result<(Config, Inventories), Error> {
        let config = Config::parse(Path::new("clusters.toml"), &self.config)?;
        let texts: Vec<_> = self
            .objects
            .iter()
            .map(|(name, all)| (*name, json!(all).to_string()))
            .collect();
        let name = "all.json";
        let sources: Vec<_> = texts
            .iter()
            .map(|(c, text)| ((*c).into(), Source::Text { name, text }))
            .collect();
        let inventories = picket_export::read(&config, &sources)?;
        Ok((config, inventories))
    }

    #[track_caller]
    pub fn export(&self) -> Exported {
        let (config, inventories) = self.read().unwrap();
        Exported::of(&config, &inventories)
    }

    #[track_caller]
    pub fn expect(&self, lines: &str) -> Exported {
        self.export().expect(lines)
    }

    /// Checks that the export fails, with a message that holds `words`.
    #[track_caller]
    pub fn fails(&self, words: &str) {
        let message = self.read().expect_err(words).to_string();
        assert!(message.contains(words), "no `{words}` in: {message}");
    }
}

pub struct Exported(pub Policy);

impl Exported {
    /// Writes and parses the TOML, so that the verdicts are those of an exported file.
    pub fn of(config: &Config, inventories: &Inventories) -> Self {
        let text = picket_export::lower(config, inventories).to_toml();
        Self(Policy::parse(Path::new("export.toml"), &text).unwrap())
    }

    /// Checks lines as `picket test` takes them. A bare word stands for the pod or node of that name.
    #[track_caller]
    pub fn expect(self, lines: &str) -> Self {
        let snapshot = explain::compile(&self.0);
        let explainer = Explainer::new(&snapshot);
        let mut wrong = Vec::new();
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let [source, destination, ref rest @ .., wanted] = explain::words(line)[..] else {
                panic!("malformed: {line}");
            };
            let ends = [source, destination].map(|word| self.name(word));
            let question = Question::from_words(&[&[&*ends[0], &*ends[1]], rest].concat());
            let answer = explainer.answer(&question.unwrap(), Depth::Tiers).unwrap();
            if answer.decision().outcome().as_str() != wanted {
                wrong.push(format!("expected {}\n{answer}", line.trim()));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
        self
    }

    /// Checks that the answer to `SOURCE DESTINATION PORT` holds `words`.
    #[track_caller]
    pub fn cites(self, question: &str, words: &str) -> Self {
        let asked = explain::words(question);
        let question =
            Question::from_words(&[&self.name(asked[0]), &self.name(asked[1]), asked[2]]);
        let snapshot = explain::compile(&self.0);
        let answer = Explainer::new(&snapshot).answer(&question.unwrap(), Depth::Tiers);
        let answer = answer.unwrap().to_string();
        assert!(answer.contains(words), "no `{words}` in:\n{answer}");
        self
    }

    fn name(&self, word: &str) -> String {
        let named = self.0.endpoints().find(|endpoint| endpoint.name == word);
        named.map_or(word.into(), |endpoint| endpoint.identity().to_string())
    }

    #[track_caller]
    pub fn notes(self, kind: &str, words: &str) -> Self {
        let all: Vec<_> = self.0.notices().collect();
        let found = all
            .iter()
            .any(|n| n.kind == kind && n.to_string().contains(words));
        assert!(found, "no {kind} notice with `{words}` in {all:#?}");
        self
    }

    #[track_caller]
    pub fn notes_no(self, kind: &str) -> Self {
        assert_eq!(self.0.notices().find(|it| it.kind == kind), None);
        self
    }

    #[track_caller]
    pub fn notes_nothing(self) -> Self {
        assert_eq!(self.0.notices().next(), None);
        self
    }
}

/// `web` and `cart` in `shop`, `ledger` and `audit` in `bank`, and `probe` in `ops`.
pub fn town() -> Clusters {
    let api = |port| format!("containers: [{{ports: [{{name: api, containerPort: {port}}}]}}]");
    east([
        namespace("shop", "tenant: 'yes'"),
        namespace("bank", "tenant: 'yes', vault: 'yes'"),
        namespace("ops", "team: ops"),
        pod("shop/web", "10.1.0.1"),
        pod("shop/cart", "10.1.0.2"),
        pod("bank/ledger", "10.1.1.1").spec(&api(7000)),
        pod("bank/audit", "10.1.1.2").spec(&api(7001)),
        pod("ops/probe", "10.1.2.1"),
    ])
}
