//! Generates a `border.toml` for a generated policy.

use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;
use picket_model::{BorderFile, Document, Kind};

const PORTS: [&str; 7] = [
    "any",
    "tcp",
    "udp",
    "tcp/80",
    "tcp/443",
    "tcp/53-81",
    "tcp/65535",
];

/// Gives the pods of `document` workloads, and adds random border rules that name what it has.
/// Some of them expired in 2001.
pub fn add_border(seed: u64, document: &mut Document) {
    let rng = &mut Rng::with_seed(seed);
    for pod in document
        .endpoints
        .iter_mut()
        .filter(|it| it.kind == Kind::Pod)
    {
        pod.workload = Some(format!("Deployment/d{}", rng.u8(..3)).into());
    }
    let mut text = format!("default = {:?}\n", ["allow", "deny"][rng.usize(..2)]);
    for _ in 0..rng.usize(..14) {
        let [from, to] = [6, 9].map(|forms| {
            let parties = (0..rng.usize(1..3)).map(|_| party(rng, forms, document));
            Vec::from_iter(parties).join(", ")
        });
        let terms = [
            "action = 'allow'",
            "action = 'allow'\nlimit = { flows = 10 }",
            "action = 'allow'\nexpires = 2001-01-01T00:00:00Z",
            "action = 'deny'",
            "action = 'deny'\naudit = true",
            "action = 'reject'\nexpires = 9000-01-01T00:00:00Z",
        ];
        let (terms, ports) = (
            terms[rng.usize(..terms.len())],
            PORTS[rng.usize(..PORTS.len())],
        );
        writeln!(
            text,
            "[[rule]]\n{terms}\nfrom = [{from}]\nto = [{to}]\nports = '{ports}'"
        )
        .expect("a string has room");
    }
    let file = BorderFile::parse(Path::new("border.toml"), &text);
    file.expect("generated rules are valid").add_to(document);
}

/// One of the first `forms` kinds of entry. Those past the sixth are Services.
fn party(rng: &mut Rng, forms: u8, document: &Document) -> String {
    let endpoint = &document.endpoints[rng.usize(..document.endpoints.len())];
    let service = &document.services[rng.usize(..document.services.len())];
    let (cluster, namespace) = (&endpoint.cluster, &endpoint.namespace);
    match rng.u8(..forms) {
        0 => "'any'".into(),
        1 => format!("{{ cluster = '{cluster}' }}"),
        2 => format!("{{ namespace = '{namespace}' }}"),
        3 => "{ labels = { app = ['a', 'b'] } }".into(),
        4 => format!("'{}', '{}'", endpoint.addresses[0], service.addresses[0]),
        5 => format!(
            "{{ workload = '{cluster}/{namespace}/Deployment/d{}' }}",
            rng.u8(..3)
        ),
        _ => format!(
            "{{ service = '{}/{}/{}' }}",
            service.cluster, service.namespace, service.name
        ),
    }
}
