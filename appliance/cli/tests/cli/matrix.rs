use serde_json::json;

use crate::support::{Folder, Run, SHOP, distinct_workloads};

fn matrix(policy: &str, options: &str) -> Run {
    Folder::with(&[("p.toml", policy)]).run(&format!("matrix --policy p.toml{options}"))
}

#[test]
fn prints_a_table_by_namespace() {
    let table = "\
from \\ to         1  2  3  4  5 
1 east/shop      (Y)(Y) ~  Y  Y
2 east (nodes)   (Y)(Y) -  Y  Y
3 west/bank       Y  Y (-)(Y) Y
4 west/shop-east  Y  Y (-)(Y) Y
5 outside         Y  Y  -  Y  Y
";
    matrix(SHOP, "").exits(0).prints(table);
}

#[test]
fn narrows_to_workloads_and_ports() {
    let found = matrix(
        SHOP,
        " --by workload --from web --to ledger --ports TCP/8443 --json",
    )
    .json();
    assert_eq!(found["sources"][0]["name"], "east/shop/Deployment/web");
    assert_eq!(found["cells"], json!([[0]]));
    assert_eq!(found["outcomes"][0]["access"], "all");
    assert_eq!(found["rules"][0]["name"], "ingress[0]");
    matrix(SHOP, " --from nobody")
        .exits(2)
        .warns("no namespace has `nobody`");
    matrix(SHOP, " --ports tcp/api")
        .exits(2)
        .warns("give the number");
}

#[test]
fn names_stay_text() {
    let policy = SHOP.replace("shop-east", "</script><!--<img src=x>\\u001b");
    let page = matrix(&policy, " --html").exits(0).out;
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(!page.contains("<img") && !page.contains("<!--"));
    assert!(!matrix(&policy, "").out.contains('\u{1b}'));
}

#[test]
fn too_many_cells_are_refused_until_narrowed() {
    let policy = distinct_workloads(6001);
    matrix(&policy, " --by workload")
        .exits(2)
        .warns("--from and --to");
    matrix(&policy, " --by workload --from p4999").exits(0);
}
