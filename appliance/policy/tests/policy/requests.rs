//! Conditions on requests: what they mean, and that both evaluators agree on them.

use std::collections::BTreeSet;

use fastrand::Rng;
use picket_model::store::Writer;
use picket_model::{Action, Field, Pattern, Policy, Ports, RequestMatch, Rule, Selector, Stage};
use picket_policy::testing::{Generator, add_border, add_request_conditions, with_request};
use picket_policy::{
    Cause, Compiler, Connection, Decider, Decision, FlowHistory, HttpRequest, Limits, OpenDecision,
    Request, Side, Sides, Snapshot, reference,
};

use crate::support::{ask, assert_batch_agrees, compile, judge_both_ways, locate, parse};

const CLUSTERS: &str = r#"
    [[cluster]]
    name = "east"
    networks = "10.1.0.0/16"
    [[cluster]]
    name = "west"
    networks = "10.2.0.0/16"
    [[cluster]]
    name = "north"
    networks = "10.3.0.0/16"
"#;

/// Each line is the name, the action and the other keys of one rule.
fn policy(rules: &[(&str, &str, &str)]) -> String {
    let rules = rules.iter().map(|(name, action, keys)| {
        format!("[[rule]]\nname = '{name}'\naction = '{action}'\n{keys}\n")
    });
    CLUSTERS.to_owned() + &String::from_iter(rules)
}

fn request_both_ways(snapshot: &Snapshot, it: &Connection, request: &Request) -> Decision {
    let mut reported = Vec::new();
    let decision = snapshot.judge_request(it, None, request, |id| reported.push(id));
    let trace = reference::trace_request(snapshot, &it.source, &it.destination, it.port, request);
    let expected = (trace.decision, trace.deciders().collect());
    assert_eq!((decision, reported), expected, "{it:?} {request:?}");
    decision
}

fn connection_to(snapshot: &Snapshot, address: &str) -> Connection {
    let [source, destination] = ["10.1.0.1", address].map(|it| it.parse().unwrap());
    let question = (source, destination, "tcp/80".parse().unwrap());
    locate(snapshot, question, Side(0))
}

/// Answers `METHOD PATH [NAME=VALUE]...` or `TLS [NAME]` with the deciding rule's name or the cause.
fn send(snapshot: &Snapshot, line: &str) -> String {
    let words = Vec::from_iter(line.split(' '));
    let headers = words.iter().filter_map(|word| word.split_once('='));
    let headers = Vec::from_iter(headers.map(|(name, it)| (name.as_bytes(), it.as_bytes())));
    let request = match words[0] {
        "TLS" => Request::Tls {
            server_name: words.get(1).map(|it| it.as_bytes()),
        },
        method => Request::Http(HttpRequest {
            method: method.as_bytes(),
            path: words[1].as_bytes(),
            host: headers.iter().find(|it| it.0 == b"host").map(|it| it.1),
            headers: &headers,
        }),
    };
    let connection = connection_to(snapshot, "10.2.0.1");
    match request_both_ways(snapshot, &connection, &request).cause {
        Cause::Rule(id) => match snapshot.decider(id).unwrap() {
            Decider::Rule(rule) => rule.name.to_string(),
            _ => "default".into(),
        },
        Cause::EncryptedHttp(_) => "encrypted".into(),
        other => format!("{other:?}"),
    }
}

fn assert_answers(rules: &[(&str, &str, &str)], answers: &[(&str, &str)]) {
    let snapshot = compile(&policy(rules));
    for (request, expected) in answers {
        assert_eq!(send(&snapshot, request), *expected, "{request}");
    }
}

#[test]
fn a_connection_is_inspected_only_if_its_requests_can_differ() {
    let get = "requests = { method = 'GET' }";
    let answer = |rules: &[_], port| {
        let question = format!("10.1.0.1 10.2.0.1 {port}");
        ask(&compile(&policy(rules)), &question)
    };
    let (allow_get, deny_get) = (("get", "allow", get), ("no get", "deny", get));
    let (allow, deny) = (("all", "allow", ""), ("none", "deny", ""));
    assert_eq!(answer(&[allow_get], "tcp/80"), "Inspect: get");
    assert_eq!(answer(&[deny_get, allow], "tcp/80"), "Inspect: all");
    assert_eq!(answer(&[allow_get, allow], "tcp/80"), "Allow: all");
    assert_eq!(answer(&[allow, deny_get], "tcp/80"), "Allow: all");
    assert_eq!(answer(&[deny_get, deny], "tcp/80"), "Deny: none");
    assert_eq!(answer(&[deny, allow_get], "tcp/80"), "Deny: none");
    assert_eq!(answer(&[allow_get], "udp/80"), "Deny: filter default");
    assert_eq!(answer(&[deny_get, allow], "udp/80"), "Allow: all");
}

#[test]
fn a_path_must_be_allowed_as_sent_and_as_decoded() {
    let paths = "['/public/*', { regex = '/users/[^/]+' }, '/caf%C3%A9']";
    assert_answers(
        &[
            ("secret", "deny", "requests.path = '/public/secret*'"),
            ("no delete", "deny", "requests.method = 'DELETE'"),
            ("open", "allow", &format!("requests.path = {paths}")),
        ],
        &[
            ("GET /public/a%20b", "open"),
            ("GET /public/a..b/.c", "open"),
            ("GET /public/100%", "open"),
            ("GET /caf%C3%A9", "open"),
            ("GET /users/a", "open"),
            ("GET /users/a/b", "default"),
            ("GET /users/a%2Fb", "default"),
            ("GET /%70ublic/a", "default"),
            ("GET /public/%73ecret", "secret"),
            ("GET /public//secret", "secret"),
            ("GET /public/%2fsecret", "secret"),
            ("delete /public/a", "no delete"),
            ("GET /public/../admin", "AmbiguousPath"),
            ("GET /public/%2e%2E/admin", "AmbiguousPath"),
            ("GET /public/..;x/admin", "AmbiguousPath"),
            ("GET /public/./secret", "AmbiguousPath"),
            ("GET /public/a%5C", "AmbiguousPath"),
            ("GET /public/a%00", "AmbiguousPath"),
            ("GET /public/a#", "AmbiguousPath"),
        ],
    );
}

#[test]
fn a_repeated_header_must_match_in_every_copy_to_allow_and_in_any_to_deny() {
    assert_answers(
        &[
            ("debug", "deny", "requests.headers.x-debug = 'on'"),
            ("blue", "allow", "requests.headers.X-Team = 'blue'"),
            ("anonymous", "allow", "requests.not_headers.x-team = '*'"),
        ],
        &[
            ("GET / X-TEAM=blue x-team=blue", "blue"),
            ("GET / x-team=blue x-team=red", "default"),
            ("GET / x-team=Blue", "default"),
            ("GET / x-team=blue x-debug=off x-debug=on", "debug"),
            ("GET /", "anonymous"),
        ],
    );
}

#[test]
fn no_spelling_of_a_host_gets_it_past_a_deny() {
    assert_answers(
        &[
            ("admin", "deny", "requests.host = 'admin.io'"),
            ("api", "allow", "requests.host.regex = 'API[0-9]'"),
            ("rest", "allow", "requests.not_host = ['db', 'api*']"),
        ],
        &[
            ("GET / host=Admin.IO.:80", "admin"),
            ("GET / host=Api1", "api"),
            ("GET / host=api1:80", "default"),
            ("GET / host=db:80", "default"),
            ("GET / host=web", "rest"),
        ],
    );
}

#[test]
fn tls_is_judged_by_its_server_name_and_hides_the_rest() {
    let get = "requests.method = 'GET'";
    let trusted = format!("{get}\nencrypted_http = 'allow'");
    let name = ("name", "allow", "requests.server_name = '*.a.io'");
    assert_answers(
        &[name],
        &[
            ("TLS B.a.io", "name"),
            ("TLS a.io", "default"),
            ("TLS", "default"),
            ("GET / host=b.a.io", "default"),
        ],
    );
    assert_answers(
        &[("get", "allow", get), name],
        &[("TLS b.io", "encrypted"), ("TLS b.a.io", "name")],
    );
    assert_answers(
        &[("get", "deny", get), name],
        &[("TLS b.a.io", "encrypted"), ("TLS b.io", "default")],
    );
    assert_answers(
        &[("get", "allow", &trusted)],
        &[("TLS", "get"), ("POST /", "default")],
    );
    assert_answers(
        &[("get", "deny", &trusted), ("all", "allow", "")],
        &[("TLS", "all"), ("GET /", "get")],
    );
}

/// The rules that `request_rules` lists, as a policy of their own, must give the same verdict.
fn assert_listed_rules_decide(
    snapshot: &Snapshot,
    it: &Connection,
    request: &Request,
    one: Decision,
) {
    let mut document = parse(CLUSTERS).parts()[0].document.clone();
    for (listed, at) in snapshot.request_rules(it).iter().zip(0..) {
        let stage = Stage {
            name: format!("stage-{at}").into(),
            default: listed.otherwise,
            ..Stage::default()
        };
        for &id in &listed.rules {
            let Some(Decider::Rule(rule)) = snapshot.decider(id) else {
                panic!("{id:?} is no rule");
            };
            document.rules.push(Rule {
                stage: stage.name.clone(),
                tier: stage.tiers[0].clone(),
                from: vec![Selector::default()],
                to: vec![Selector::default()],
                ports: vec![Ports::Any],
                border: None,
                ..rule.clone()
            });
        }
        document.stages.push(stage);
    }
    document.stages.remove(0);
    let alone = Compiler::new(Sides::single()).compile(&Policy::from_document(document).unwrap());
    let alone = alone.unwrap();
    let again = alone.judge_request(&connection_to(&alone, "10.2.0.1"), None, request, |_| ());
    assert_eq!(again.is_allowed(), one.is_allowed(), "{it:?} {request:?}");
}

#[test]
fn generated_policies_and_requests() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..16 {
        let (mut generator, mut rng) = (Generator::new(seed), Rng::with_seed(seed));
        generator.rules = if seed % 10 == 0 { 200 } else { 40 };
        let mut document = generator.document();
        if seed % 3 == 0 {
            add_border(seed, &mut document);
        }
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, mut compiler) =
            (Writer::new(folder.path()), Compiler::new(Sides::single()));
        for _ in 0..2 {
            add_request_conditions(&mut document, &mut rng);
            let policy = writer.write(document.clone()).unwrap();
            let snapshot = compiler.compile(&policy).unwrap();
            let questions: Vec<_> = (0..120).map(|_| generator.question(&policy)).collect();
            assert_batch_agrees(&snapshot, &questions, Side(0));
            for question in questions {
                let whole = judge_both_ways(&snapshot, question, Side(0), seed);
                let it = locate(&snapshot, question, Side(0));
                let flow = FlowHistory {
                    opened: snapshot.generation(),
                    last_judged: snapshot.generation(),
                };
                if let (true, Some(open)) = (whole.opens(), snapshot.judge_open(&it, flow)) {
                    assert_eq!(open, OpenDecision::Decided(whole), "seed {seed}");
                }
                for turn in 0..if whole.is_inspected() { 12 } else { 1 } {
                    let one = with_request(&mut rng, |request| {
                        let allocations = allocation_counter::measure(|| {
                            snapshot.judge(&it.source, &it.destination, it.port, |_| ());
                            snapshot.judge_request(&it, Some(flow), request, |_| ());
                        });
                        assert_eq!(allocations.count_total, 0);
                        let one = request_both_ways(&snapshot, &it, request);
                        if whole.is_inspected() && turn < 2 {
                            assert_listed_rules_decide(&snapshot, &it, request, one);
                        }
                        one
                    });
                    if whole.is_inspected() {
                        let cause = format!("{:?}", one.cause).replace(char::is_numeric, "");
                        let is_service = snapshot.service_for(&it).is_some();
                        outcomes.insert((one.is_allowed(), cause, is_service));
                    } else {
                        assert_eq!(one.is_allowed(), whole.is_allowed(), "seed {seed}");
                    }
                }
            }
        }
    }
    assert_eq!(outcomes.len(), 8, "an outcome is missing: {outcomes:?}");
}

/// Rules of west for its own addresses, each with one expression, then a grant of north's.
fn with_expressions(expressions: impl Iterator<Item = String>) -> Policy {
    let base = parse(&policy(&[
        ("west", "allow", "to.cluster = 'west'"),
        (
            "north",
            "allow",
            "to.cluster = 'north'\nrequests.path = '/a*'",
        ),
    ]));
    let mut document = base.parts()[0].document.clone();
    for expression in expressions {
        let mut rule = base.rules().next().unwrap().clone();
        let pattern = Pattern::regex(&expression).unwrap();
        rule.action = Action::Deny;
        rule.requests = Some(vec![RequestMatch::default().with(Field::Path, [pattern])]);
        document.rules.insert(0, rule);
    }
    Policy::from_document(document).unwrap()
}

fn get(snapshot: &Snapshot, address: &str, path: &str) -> Decision {
    let request = Request::Http(HttpRequest {
        method: b"GET",
        path: path.as_bytes(),
        ..HttpRequest::default()
    });
    snapshot.judge_request(&connection_to(snapshot, address), None, &request, |_| ())
}

#[test]
fn costly_patterns_deny_only_the_requests_that_meet_them() {
    // A DFA for one of these would have 2^100 states.
    let policy = with_expressions((0..20).map(|at| format!(".*a.{{100}}b{at}")));
    let snapshot = Compiler::new(Sides::single()).compile(&policy).unwrap();
    let long = format!("/{}", "a".repeat(1000));
    assert!(get(&snapshot, "10.2.0.1", "/aaaa").is_allowed());
    assert_eq!(get(&snapshot, "10.2.0.1", &long).cause, Cause::RequestLimit);
    assert!(get(&snapshot, "10.3.0.1", &long).is_allowed());
}

#[test]
fn a_large_api_stays_within_the_steps_of_one_request() {
    let routes = (0..2000).map(|at| format!("/api/v1/kind{at}/[^/]+/items/[0-9]+"));
    let snapshot = Compiler::new(Sides::single()).compile(&with_expressions(routes));
    let (snapshot, name) = (snapshot.unwrap(), "n".repeat(8000));
    let answer = |end| {
        get(
            &snapshot,
            "10.2.0.1",
            &format!("/api/v1/kind0/{name}/{end}"),
        )
    };
    assert!(answer("other").is_allowed());
    assert!(!answer("items/1").is_allowed() && answer("items/1").rule().is_some());
}

#[test]
fn a_cluster_with_too_many_states_is_closed_alone() {
    let limits = Limits {
        pattern_states: 10_000,
        ..Limits::default()
    };
    let compile = |count| {
        let policy = with_expressions((0..count).map(|at| format!("{at}[ab]{{1900}}")));
        Compiler::with_limits(Sides::single(), limits).compile(&policy)
    };
    assert_eq!(compile(1).unwrap().overruns(), []);
    let snapshot = compile(4).unwrap();
    let overrun = snapshot.overruns()[0].to_string();
    assert!(overrun.starts_with("cluster west: "), "{overrun}");
    assert!(overrun.contains("more than 10000 states"), "{overrun}");
    assert!(!get(&snapshot, "10.2.0.1", "/a").is_allowed());
    assert!(get(&snapshot, "10.3.0.1", "/a").is_allowed());
}

/// The automaton's tables are sized from the estimate, so it must never be too low.
#[test]
fn generated_expressions_fit_their_estimate_and_match_as_the_reference_does() {
    fn expression(rng: &mut Rng, depth: u32) -> String {
        let atoms = ["a", "b", "ab", ".", "[^a]", "^", "$", "\\b", "", "é", "ü"];
        if depth == 0 {
            return rng.choice(atoms).unwrap().into();
        }
        let [one, other] = [(); 2].map(|()| {
            let depth = rng.u32(..depth);
            expression(rng, depth)
        });
        match rng.choice(["", "", "|", "|", "*", "+?", "?", "{2}", "{2,}", "{0,3}"]) {
            Some(joint @ ("" | "|")) => format!("({one}{joint}{other})"),
            repeat => format!("({one}){}{other}", repeat.unwrap()),
        }
    }
    let (mut rng, mut matched) = (Rng::with_seed(1), 0);
    for _ in 0..120 {
        let text = expression(&mut rng, 5);
        if let Pattern::Regex(regex) = Pattern::regex(&text).unwrap() {
            for ignore_case in [false, true] {
                let states = regex.automaton(ignore_case).states().len();
                assert!(states <= regex.size() + 8, "{text} has {states} states");
            }
        }
        // The alternative keeps this one from being simplified.
        let [plain, wrapped] = [text.clone(), format!("{text}|never[0-9]")].map(|it| {
            let keys = format!("requests.headers.x.regex = '{it}'");
            compile(&policy(&[("match", "allow", &keys)]))
        });
        for _ in 0..6 {
            let value = (0..rng.usize(..4)).map(|_| rng.choice(["a", "b", "-", "é"]).unwrap());
            let request = format!("GET / x={}", String::from_iter(value));
            let answer = send(&plain, &request);
            assert_eq!(answer, send(&wrapped, &request), "{text} on {request}");
            matched += usize::from(answer == "match");
        }
    }
    assert!(matched > 60, "only {matched} matched");
}
