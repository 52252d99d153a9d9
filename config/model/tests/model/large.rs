//! Very large rules, clusters and files.

use std::net::Ipv4Addr;

use picket_model::{
    Cidr, Constraint, Document, Effect, LabelSelector, Overrun, Policy, Rule, RuleOwners, Selector,
};

use crate::by_hand::{EXAMPLE, HEAD, document, refusal};
use crate::exported::{export, files, whole};

fn in_west(labels: LabelSelector) -> Vec<Selector> {
    vec![Selector {
        listed_in: Some("west".into()),
        labels,
        ..Selector::default()
    }]
}

#[test]
fn a_long_selector_is_stored_once_for_all_its_rules() {
    let values = (0..2500).map(|n| format!("value-{n}"));
    let to = in_west([("app", Constraint::one_of(values))].into_iter().collect());
    let mut written = document(EXAMPLE);
    let rule = |n: u32| Rule {
        name: n.to_string().into(),
        to: to.clone(),
        ..written.rules[0].clone()
    };
    written.rules = Vec::from_iter((0..5000).map(rule));

    let (mut folder, mut read) = (None, None);
    let writing = allocation_counter::measure(|| folder = Some(export(written.clone())));
    let folder = folder.unwrap();
    let reading = allocation_counter::measure(|| read = Policy::load(folder.path()).ok());
    assert_eq!(whole(&read.unwrap()), written);
    assert!(writing.bytes_max < 30 << 20, "{writing:?}");
    assert!(
        reading.bytes_max < 60 << 20 && reading.bytes_current < 10 << 20,
        "{reading:?}"
    );

    let texts = files(&folder)
        .into_values()
        .map(|it| String::from_utf8(it).unwrap());
    let texts: Vec<String> = texts.collect();
    assert!(texts.iter().map(String::len).sum::<usize>() < 2 << 20);
    assert!(texts.concat().matches("value-2499").count() <= 2);
    for text in texts {
        assert_eq!(
            text.contains("version = 2"),
            text.contains("[[label_selector]]")
        );
    }
}

#[test]
fn a_long_list_matches_as_a_short_one_does() {
    for count in [3, 300] {
        let values = || (0..count).rev().map(|n: u32| (2 * n).to_string());
        let not_in = Constraint {
            not_in: values().map(Into::into).collect(),
            ..Constraint::default()
        };
        let [one_of, not_in] =
            [Constraint::one_of(values()), not_in].map(|it| LabelSelector::from_iter([("n", it)]));
        for n in 0..2 * count {
            let labels = [("n", n.to_string().into())].into_iter().collect();
            assert_eq!(
                [one_of.matches(&labels), not_in.matches(&labels)],
                [n % 2 == 0, n % 2 == 1]
            );
        }
    }
}

#[test]
fn a_hand_written_file_may_name_a_label_selector() {
    let rule = "[[rule]]\norigin = 'a'\naction = 'allow'\nto.labels";
    let named =
        format!("{HEAD}{rule} = 'web'\n[[label_selector]]\nname = 'web'\nlabels.app = 'web'");
    assert_eq!(
        document(named),
        document(format!("{HEAD}{rule}.app = 'web'"))
    );
}

#[test]
fn a_cluster_past_its_share_of_an_export_is_closed_alone() {
    let huge_label = |it: &mut Document| {
        let pod = it
            .endpoints
            .iter_mut()
            .find(|pod| pod.cluster == "west")
            .unwrap();
        pod.labels = [("note", "x".repeat(70 << 20).into())]
            .into_iter()
            .collect();
    };
    let many_ranges = |it: &mut Document| {
        let range = |n: u32| Cidr::from(std::net::IpAddr::from(Ipv4Addr::from(11 << 24 | n)));
        it.clusters[1].networks.extend((0..66_000).map(range));
    };
    type Change = fn(&mut Document);
    let changes: [(Change, &str); 2] = [
        (huge_label, "4 MiB in one entry"),
        (many_ranges, "65536 address ranges"),
    ];
    for (change, limit) in changes {
        let mut written = document(EXAMPLE);
        let subjects = in_west(LabelSelector::default());
        written.rules.push(Rule {
            from: subjects.clone(),
            to: subjects,
            ..written.rules[0].clone()
        });
        let (before, owners) = (written.clone(), RuleOwners::new(&written.stages));
        change(&mut written);

        let policy = Policy::load(export(written).path()).unwrap();
        let closed = policy.closed_clusters();
        let [
            Overrun {
                cluster,
                effect: Effect::Closed,
                cause,
                ..
            },
        ] = &closed[..]
        else {
            panic!("{closed:?}");
        };
        assert!(cluster == "west" && cause.contains(limit), "{closed:?}");
        assert!(policy.notices().any(|it| it.kind == Overrun::NOTICE));
        for rule in &before.rules {
            let is_wests = owners.of_rule(rule).is_some_and(|it| it == "west");
            assert_eq!(policy.rules().any(|it| it == rule), !is_wests);
        }
        assert_eq!(policy.endpoints().count(), before.endpoints.len());
        assert!(
            policy
                .endpoints()
                .filter(|it| it.cluster == "east")
                .eq(before.endpoints.iter().filter(|it| it.cluster == "east"))
        );
    }
}

/// A file of several pieces.
#[test]
fn a_long_file_is_read_whole_and_its_errors_have_their_lines() {
    const RULES: usize = 20_000;
    let rule = "[[rule]] # allows HTTP\naction = 'allow'\n[[rule.to]]\nname = '''\n[[rule]]'''\n";
    let text = format!("{HEAD}{}", rule.repeat(RULES));
    let rules = document(&text).rules;
    assert!(rules.len() == RULES && rules.iter().all(|it| it.to == rules[0].to));
    assert_eq!(
        rules[RULES - 1].origin,
        format!("policy.toml:{}", 5 * RULES - 1)
    );
    let message = refusal(&format!("{text}[[rule]]\naction = 'maybe'"));
    assert!(
        message.starts_with(&format!("policy.toml:{}: `maybe`", 5 * RULES + 5)),
        "{message}"
    );
}

#[test]
fn an_error_does_not_quote_a_huge_value_in_full() {
    let message = refusal(&format!(
        "{HEAD}[[rule]]\naction = '{}'",
        "é".repeat(100_000)
    ));
    assert!(message.len() < 5000 && message.ends_with("use one of allow, deny, reject, pass"));
}
