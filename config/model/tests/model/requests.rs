//! The text form of conditions on requests.

use std::path::Path;

use picket_model::store::Writer;
use picket_model::{BorderFile, Pattern, Policy, Version};

fn parse(keys: &str) -> Result<Policy, String> {
    let text = format!("version = 3\n[[cluster]]\nname = 'east'\n[[rule]]\n{keys}");
    Policy::parse(Path::new("policy.toml"), &text).map_err(|error| error.to_string())
}

#[test]
fn conditions_are_written_as_version_3_and_read_back_the_same() {
    let policy = parse(
        r#"action = "deny"
        encrypted_http = "Allow"
        [[rule.requests]]
        method = ["GET", "HEAD"]
        not_path = ["/a*", "*.png", { exact = "/*" }, { prefix = "/." }, { regex = "/[0-9]+" }]
        headers = { X-Version = 2, Host = "api", x-empty = "" }
        not_headers.x-debug = "*"
        also = { headers.x-version = { suffix = "2" } }
        [[rule.requests]]
        server_name = "*.example.com""#,
    );
    let policy = policy.unwrap();
    let document = &policy.parts()[0].document;
    assert_eq!(document.version(), Version::V3);
    let again = Policy::parse(Path::new("again.toml"), &document.to_toml()).unwrap();
    assert_eq!(again.parts()[0].document, *document);
    assert_eq!(
        document.rules[0].request_matches()[0].to_string(),
        "method GET or HEAD, host api, path other than /a* or *.png or exact `/*` or prefix `/.` \
         or regex `/[0-9]+`, no header x-debug, header x-empty exact ``, header x-version 2, \
         header x-version *2"
    );
}

#[test]
fn a_condition_that_is_ambiguous_or_could_never_match_is_refused() {
    for (keys, cause) in [
        ("requests = []", "ambiguous"),
        ("requests = {}", "ambiguous"),
        ("requests.path = []", "ambiguous"),
        ("requests.path = '/a/*/b'", "one `*`"),
        ("requests.path = '/a/.*'", "regex"),
        ("requests.path = 'admin*'", "starts with `/`"),
        ("requests.path = '/a?b=1'", "without its query"),
        ("requests.method = 'delete'", "capitals"),
        ("requests.host = 'http://api'", "without a scheme"),
        ("requests.paths = '/a'", "paths"),
        ("requests.headers.'a b' = 'c'", "not the name of a header"),
        ("requests.path = { exact = '/', prefix = '/' }", "one of"),
        ("requests.path.regex = '/('", "unclosed group"),
        ("requests.path.regex = '(?u)\\w'", "flag `u`"),
        ("requests.path.regex = '(a{999}){999}'", "4000 states"),
        ("requests.path = '/'\nports = 'udp/53'", "only from TCP"),
        ("encrypted_http = 'allow'", "needs `requests`"),
    ] {
        let error = parse(&format!("action = 'deny'\n{keys}")).unwrap_err();
        assert!(error.contains(cause), "{keys}: {error}");
        let border = format!("default = 'allow'\n[[rule]]\naction = 'deny'\n{keys}");
        let error = BorderFile::parse(Path::new("border.toml"), &border).unwrap_err();
        assert!(error.to_string().contains(cause), "{keys}: {error}");
    }
    let error = parse("action = 'pass'\nrequests.path = '/'").unwrap_err();
    assert!(error.contains("must allow, deny or reject"), "{error}");
}

#[test]
fn a_simple_expression_becomes_a_simple_pattern() {
    let whole = |text| Pattern::regex(text).unwrap().to_string();
    let at_start = |text| Pattern::regex_at_start(text).unwrap().to_string();
    assert_eq!(whole("^/a\\.b$"), "/a.b");
    assert_eq!(whole(".*\\.png"), "*.png");
    assert_eq!(whole("^.*$"), "*");
    assert_eq!(whole(".*a.*"), "regex `.*a.*`");
    assert_eq!(at_start("/public/.*"), "/public/*");
    assert_eq!(at_start("/metrics"), "/metrics*");
    assert_eq!(at_start("/upload$"), "/upload");
    assert_eq!(at_start("/a|/bc"), "regex `(?:/a|/bc).*`");
    assert!(Pattern::regex_at_start("/a)|(/b").is_err());
}

#[test]
fn a_cluster_with_too_much_text_in_its_expressions_is_closed() {
    let long = format!("/[ab]{}", "c".repeat(2000));
    let keys = format!("action = 'allow'\nto.cluster = 'east'\nrequests.path.regex = '{long}'");
    let mut document = parse(&keys).unwrap().parts()[0].document.clone();
    document.rules = vec![document.rules[0].clone(); 9000];
    let folder = tempfile::tempdir().unwrap();
    let closed = Writer::new(folder.path())
        .write(document)
        .unwrap()
        .closed_clusters();
    assert!(closed[0].cause.contains("16 MiB of regular expressions"));
}
