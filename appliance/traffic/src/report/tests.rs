use std::fs;
use std::process::Command;

use picket_engine::Uptake;
use picket_lab::{Process, needs};
use serde_json::{Value, json};

use super::{Item, Traffic};
use crate::row::{Outcome, Row};
use crate::testing::row;

const HOSTILE: &str = "</script><!--<img src=x onerror=\"document.title='run'\">\u{1b}[2J\u{202e}";

fn traffic(rows: impl IntoIterator<Item = Row>) -> Traffic {
    rows.into_iter().map(|row| Item::Row(row.into())).collect()
}

fn hostile_row() -> Row {
    let mut row =
        row("east/lab/pod", "west/bank/db", "tcp/22").with(Outcome::Denied, Uptake::Unanswered);
    row.key.source.name = HOSTILE.into();
    row
}

#[test]
fn the_table_adds_rows_up_folds_a_scan_and_escapes_names() {
    let web = || {
        row(
            "east/shop/Deployment/web",
            "west/bank/Service/api",
            "tcp/443",
        )
    };
    let scan = (1..=100).map(|port| {
        row("east/lab/scan", "west/bank/db", &format!("tcp/{port}"))
            .with(Outcome::Denied, Uptake::Unanswered)
    });
    let table = traffic(scan.chain([web(), web(), hostile_row()])).to_string();
    let lines = table
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let lines = Vec::from_iter(lines);
    assert!(!table.contains(['\u{1b}', '\u{202e}']));
    assert!(
        lines[2].starts_with("east/lab/scan west/bank/db 100 of tcp/1-100 denied 100 0 100.0 kB")
    );
    assert!(lines[3].contains("west/bank/Service/api tcp/443 allowed 2 0 2.0 kB"));
    assert_eq!(lines[4], "Flows: 2 allowed, 0 audited, 101 denied.");
}

/// Uses the page as a person would, and leaves what it saw in an attribute.
const VISITOR: &str = r##"<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const type = (id, text) => {
  document.getElementById(id).value = text;
  document.getElementById(id).dispatchEvent(new Event("input", { bubbles: true }));
};
const look = () => {
  const boxes = all("#sources button").map((it) => it.getBoundingClientRect());
  return {
    names: [boxes.length, all("#destinations button").length],
    count: all("#count")[0].textContent,
    first: all("#rows td")[0]?.textContent,
    isReadable: boxes.every((it, at) => it.height >= 20 && it.top >= (boxes[at - 1]?.bottom ?? 0))
      && all("#links path").length > 0 && document.documentElement.scrollWidth <= innerWidth,
  };
};
const seen = { start: look() };
all("#more")[0].click();
seen.more = look();
all("#sources button").find((it) => it.title === "east/ns-24").click();
seen.inside = look();
all("#clear")[0].click();
type("port", "8003");
seen.port = look();
type("port", "");
all("#allowed")[0].click();
seen.denied = look();
seen.markup = all("img").length + Number(document.title === "run");
document.body.dataset.seen = JSON.stringify(seen);
</script></body>"##;

#[test]
fn the_page_stays_readable_with_500_workloads_in_a_browser() {
    needs!("chromium");
    let name = |cluster, at: u64| format!("{cluster}/ns-{}/Deployment/app-{at}", at / 10);
    let rows = (0..1000).map(|number| {
        let (from, to) = (number % 250, (number * 7 + number / 250) % 250);
        let port = format!("tcp/{}", 8000 + number / 250);
        let mut row = row(&name("east", from), &name("west", to), &port);
        row.sums.flows = 2 + from;
        row
    });
    let (mut page, folder) = (Vec::new(), tempfile::tempdir().unwrap());
    traffic(rows.chain([hostile_row()]))
        .write_html(&mut page)
        .unwrap();
    let (page, file) = (
        String::from_utf8(page).unwrap(),
        folder.path().join("page.html"),
    );
    assert!(!page.contains("<img") && !page.contains("<!--"));
    fs::write(&file, page.replace("</body>", VISITOR)).unwrap();

    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]);
    browser.args(["--window-size=1280,800", "--disable-background-networking"]);
    browser.arg(format!("--user-data-dir={}", folder.path().display()));
    let shown = Process::spawn(browser.arg(file)).unwrap().finish().unwrap();
    let (_, seen) = shown.split_once("data-seen=\"").expect("the scripts ran");
    let seen: Value = serde_json::from_str(
        &seen[..seen.find('"').unwrap()]
            .replace("&quot;", "\"")
            .replace("&lt;", "<")
            .replace("&gt;", ">"),
    )
    .unwrap();

    let state = |names: [u32; 2], count, first: &str| json!({ "names": names, "count": count, "first": first, "isReadable": true });
    let busiest = name("east", 249);
    assert_eq!(
        seen["start"],
        state([22, 22], "100 of 1,001 rows", &busiest)
    );
    assert_eq!(seen["more"]["count"], "200 of 1,001 rows");
    assert_eq!(seen["inside"]["names"][0], 10);
    assert_eq!(seen["inside"]["count"], "40 of 40 rows");
    assert_eq!(seen["port"], state([22, 22], "100 of 250 rows", &busiest));
    let hostile = hostile_row().key.source.to_string();
    assert_eq!(seen["denied"], state([1, 1], "1 of 1 rows", &hostile));
    assert_eq!(seen["markup"], 0);
}
