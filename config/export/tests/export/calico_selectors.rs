//! Calico's selector language: generated selectors against a direct evaluation, and its limits.

use std::collections::BTreeMap;

use fastrand::Rng;
use picket_model::{Port, Protocol};
use picket_policy::{Compiler, Side, Sides};
use serde_json::{Value, json};

use crate::calico::{network_set, policy};
use crate::support::*;

type Labels = BTreeMap<&'static str, &'static str>;

/// Three of the keys are also words of the language.
const KEYS: [&str; 4] = ["example.com/a-b_c", "in", "has", "all"];
const VALUES: [&str; 6] = ["", "a", "ab", "ba", "aba", "b"];

/// How tightly a selector's outermost operator binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Or,
    And,
    Unary,
}

/// The text of a selector, and whether it matches each of some sets of labels.
struct Generated {
    text: String,
    binding: Binding,
    matches: Vec<bool>,
}

/// The text of a test, whether it holds without the label, and whether it holds of a value.
type Test<'a> = (String, bool, &'a dyn Fn(&str) -> bool);

struct Generator<'a>(Rng, &'a [Labels]);

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn test(&mut self) -> Generated {
        let (key, one, other) = (self.pick(&KEYS), self.pick(&VALUES), self.pick(&VALUES));
        let (quote, space) = (self.pick(&["'", "\""]), self.pick(&["", " ", " \t"]));
        let value = format!("{space}{quote}{one}{quote}");
        let set = format!("{space}{{{value},'{other}'{space}}}");
        let is_listed = |it: &str| it == one || it == other;
        let choices: [Test<'_>; 10] = [
            (format!("{key}{space}=={value}"), false, &|it| it == one),
            (format!("{key}{space}!={value}"), true, &|it| it != one),
            (format!("has({space}{key}{space})"), false, &|_| true),
            (format!("{key} in{set}"), false, &is_listed),
            (format!("{key} not{space}in{set}"), true, &|it| {
                !is_listed(it)
            }),
            (format!("{key} in {{}}"), false, &|_| false),
            (format!("{key} contains{value}"), false, &|it| {
                it.contains(one)
            }),
            (format!("{key} starts with{value}"), false, &|it| {
                it.starts_with(one)
            }),
            (format!("{key} ends with{value}"), false, &|it| {
                it.ends_with(one)
            }),
            (format!("all({space})"), true, &|_| true),
        ];
        let (text, if_absent, holds) = &choices[self.0.usize(..choices.len())];
        let matches = |labels: &Labels| labels.get(key).map_or(*if_absent, |it| holds(it));
        Generated {
            text: text.clone(),
            binding: Binding::Unary,
            matches: self.1.iter().map(matches).collect(),
        }
    }

    /// An operand of an operator. It gets brackets if it needs them, and sometimes if it does not.
    fn operand(&mut self, depth: usize, operator: Binding) -> Generated {
        let mut operand = self.selector(depth - 1);
        if operand.binding < operator || self.0.usize(..8) == 0 {
            operand.text = format!("({})", operand.text);
        }
        operand
    }

    fn selector(&mut self, depth: usize) -> Generated {
        if depth == 0 || self.0.usize(..6) == 0 {
            return self.test();
        }
        let binding = self.pick(&[Binding::Or, Binding::And, Binding::Unary]);
        let first = self.operand(depth, binding);
        let (text, matches) = if binding == Binding::Unary {
            (
                format!("!{}", first.text),
                first.matches.iter().map(|it| !it).collect(),
            )
        } else {
            let second = self.operand(depth, binding);
            let pairs = first.matches.iter().zip(&second.matches);
            match binding {
                Binding::Or => (
                    format!("{} ||{}", first.text, second.text),
                    pairs.map(|(a, b)| a | b).collect(),
                ),
                _ => (
                    format!("{}&& {}", first.text, second.text),
                    pairs.map(|(a, b)| a & b).collect(),
                ),
            }
        };
        Generated {
            text,
            binding,
            matches,
        }
    }
}

fn labelled(mut object: Value, labels: &Labels) -> Value {
    object["metadata"]["labels"] = json!(labels);
    object
}

/// Each set of labels is on a client pod, a network set, a namespace and a server pod. Each selector
/// has four ports of its own, on which a policy allows what it selects among those.
#[test]
fn generated_selectors_match_as_written() {
    const SELECTORS: u16 = 60;
    let mut counts = [0; 2];
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut some_labels = || {
            let pairs = KEYS.map(|key| (key, VALUES.get(rng.usize(..9))));
            Labels::from_iter(pairs.into_iter().filter_map(|(key, it)| Some((key, *it?))))
        };
        let all: Vec<Labels> = (0..16).map(|_| some_labels()).collect();
        let mut objects = vec![pod("home/server", "10.1.9.9"), policy("closed", "")];
        for (at, labels) in all.iter().enumerate() {
            let described = [
                pod(&format!("n{at}/p"), &format!("10.1.0.{at}")),
                namespace(&format!("n{at}"), ""),
                network_set(&format!("s{at}"), "", &format!("9.0.0.{at}")),
            ];
            objects.extend(described.map(|it| labelled(it, labels)));
        }
        let mut generator = Generator(rng, &all);
        let selectors: Vec<_> = (0..SELECTORS).map(|_| generator.selector(5)).collect();
        for (selector, at) in selectors.iter().zip(0..) {
            let (text, port) = (&selector.text, 4 * at + 1);
            let rule = |source, port: u16| json!({"action": "Allow", "protocol": "TCP", "source": source, "destination": {"ports": [port]}});
            let mut peers = policy(&format!("peers-{at}"), "");
            peers["spec"]["ingress"] = json!([
                rule(json!({"selector": text}), port),
                rule(json!({"notSelector": text}), port + 1),
                rule(json!({"namespaceSelector": text}), port + 2),
            ]);
            let mut subjects = policy(&format!("subjects-{at}"), "");
            subjects["spec"] = json!({"selector": text, "ingress": [rule(json!({}), port + 3)]});
            objects.extend([peers, subjects]);
        }
        let exported = east(objects).export();
        let snapshot = Compiler::new(Sides::single()).compile(&exported.0).unwrap();
        let allows = |source: &str, destination: &str, port| {
            let [from, to] =
                [source, destination].map(|it| snapshot.locate(it.parse().unwrap(), Side(0)));
            (snapshot.judge(&from, &to, Port::new(Protocol::TCP, port), |_| ())).is_allowed()
        };
        for (selector, number) in selectors.iter().zip(0..) {
            for (at, &wanted) in selector.matches.iter().enumerate() {
                let (pod, set) = (&format!("10.1.0.{at}"), &format!("9.0.0.{at}"));
                let (server, port) = ("10.1.9.9", 4 * number + 1);
                let found = [
                    allows(pod, server, port),
                    allows(set, server, port),
                    !allows(pod, server, port + 1),
                    !allows(set, server, port + 1),
                    allows(pod, server, port + 2),
                    allows("8.8.8.8", pod, port + 3),
                ];
                assert_eq!(found, [wanted; 6], "`{}` on {:?}", selector.text, all[at]);
                counts[usize::from(wanted)] += 1;
            }
        }
    }
    assert!(counts.iter().all(|count| *count > 1_000), "{counts:?}");
}

fn denying(selector: &str) -> Clusters {
    let mut denying = policy("p", "");
    let rules =
        json!([{"action": "Deny", "source": {"notSelector": selector}}, {"action": "Allow"}]);
    denying["spec"] = json!({"ingress": rules});
    town().east([denying])
}

/// Matches `web`, with `levels` alternations of `&&` and `||`.
fn nested(levels: usize) -> String {
    (0..levels).fold("!app ends with 't'".into(), |inner, level| {
        match level % 2 {
            0 => format!("has(app) && ({inner})"),
            _ => format!("has(x{level}) || ({inner})"),
        }
    })
}

#[test]
fn selectors_at_the_limits_are_enforced_and_larger_ones_refused() {
    let bracketed = |depth| format!("{}app == 'web'{}", "(".repeat(depth), ")".repeat(depth));
    let negated = |pairs| format!("{}app == 'web'", "!!".repeat(pairs));
    // Multiplying this out would give 2 to the power of 1,000 alternatives.
    let product: Vec<_> = (0..1_000)
        .map(|at| format!("(app == 'web' || has(k{at}))"))
        .collect();
    for selector in [
        bracketed(64),
        negated(32_000),
        nested(24),
        product.join(" && "),
    ] {
        denying(&selector)
            .expect("web ledger tcp/1 allow\n cart ledger tcp/1 deny")
            .notes_nothing();
    }
    denying(&bracketed(65)).fails("brackets are nested more than 64 deep");
    denying(&"(".repeat(60_000)).fails("brackets are nested more than 64 deep");
    denying(&nested(25)).fails("nested more than 24 deep");
    denying(&negated(33_000)).fails("longer than 65536 bytes");
}

#[test]
fn a_syntax_error_says_what_was_expected_and_where() {
    for (selector, words) in [
        (
            "app == web",
            "a value in quotes at character 8, found `web`",
        ),
        ("app == 'web", "a closing quote at the end"),
        (
            "app == 'é' & has(a)",
            "`&&` or `||` at character 12, found `& has(a)`",
        ),
        ("has(app) &&", "a label's key at the end"),
        ("(has(app)", "`)` at the end"),
        ("app in {'a' 'b'}", "`}` at character 13"),
        ("app inside {'a'}", "`==`, `!=`, `in`"),
    ] {
        denying(selector).fails(&format!("source.notSelector: expected {words}"));
    }
}
