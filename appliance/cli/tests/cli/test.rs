use crate::support::{Folder, Run, SHOP};

fn test(policy: &str, expected: &str) -> Run {
    Folder::with(&[("p.toml", policy), ("expected", expected)]).run("test --policy p.toml expected")
}

#[test]
fn passes_when_every_verdict_is_as_expected() {
    let expected = "\u{feff}# the shop\r\neast/shop/web west/bank/ledger TCP/8443 Allow # api\r\n\r\n\
                    east/shop/batch west/bank/ledger tcp/8443 deny";
    test(SHOP, expected).exits(0).prints("2 passed, 0 failed");
}

#[test]
fn a_mismatch_names_its_line_and_the_deciding_rule() {
    test(SHOP, "\neast/shop/web west/bank/ledger tcp/8443 deny")
        .exits(1)
        .prints("expected:2: expected deny")
        .prints("allowed by NetworkPolicy west/bank/ledger, rule ingress[0]");
}

#[test]
fn a_verdict_must_hold_in_both_families() {
    let by_address = SHOP.replace(r#"{ labels = { app = "web" } }"#, r#""fd00:1::/64""#);
    test(&by_address, "east/shop/web west/bank/ledger tcp/8443 deny")
        .exits(1)
        .prints("over IPv6 allowed");
}

#[test]
fn a_mistake_in_the_file_does_not_pass_for_a_denial() {
    for (expected, message) in [
        ("east/shop/wbe-0 10.2.0.20 tcp/1 deny", "expected:1: "),
        (
            "10.1.0.5 10.2.0.20 tcp/1 closed",
            "use one of allow, depends, deny",
        ),
        ("10.1.0.5 10.2.0.20 tcp/1", "port and verdict"),
        ("# to do\n", "no expected verdicts"),
    ] {
        test(SHOP, expected).exits(2).warns(message);
    }
}
