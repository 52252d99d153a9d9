use crate::support::Folder;

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web}, status: {podIP: 10.1.0.1}}";
const BOTH: &str = "export --config clusters.toml east=east.yaml west=west.yaml --out policy";

#[test]
fn an_invalid_object_leaves_the_last_export_as_it_was() {
    let typo = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {ingres: []}}";
    let folder = Folder::with(&[("pod.yaml", POD), ("typo.yaml", typo)]);
    folder.run("export east=pod.yaml --out policy").exits(0);
    folder
        .run("export east=pod.yaml east=typo.yaml --out policy")
        .exits(2)
        .warns("typo.yaml: NetworkPolicy default/p: spec: unknown field `ingres`");
    let answer = folder.run("explain --policy policy 8.8.8.8 east/default/web tcp/1 --json");
    assert_eq!(answer.exits(0).json()["verdict"], "allow");
}

#[test]
fn a_cluster_that_the_settings_name_must_be_read() {
    let settings = "peering = [{consumer = 'east', provider = 'wets', mode = 'segregation'}]";
    let folder = Folder::with(&[
        ("east.yaml", POD),
        ("west.yaml", "[]"),
        ("clusters.toml", settings),
    ]);
    folder.run(BOTH).exits(2).warns("`wets`: is it `west`?");
    folder
        .run("export east --out policy")
        .exits(2)
        .warns("east=./manifests");
    folder
        .run("export east=gone.yaml --out policy")
        .exits(2)
        .warns("gone.yaml");
}

#[test]
fn companions_are_manifests_that_the_border_itself_ignores() {
    macro_rules! example {
        ($name:literal) => {
            (
                $name,
                include_str!(concat!(
                    "../../../../config/examples/liqo-protected-borders/",
                    $name
                )),
            )
        };
    }
    let folder = Folder::with(&[
        example!("clusters.toml"),
        example!("east.yaml"),
        example!("west.yaml"),
    ]);
    folder
        .run(&format!("{BOTH} --companions extra"))
        .exits(0)
        .warns("never crosses the border");
    folder
        .run(&format!("{BOTH}2 west=extra/west.yaml"))
        .exits(0);
    folder.run("diff policy policy2").exits(0);
}

#[test]
fn an_empty_clusters_toml_is_an_error() {
    for text in ["", "\n# east and west\n"] {
        let files = [
            ("east.yaml", POD),
            ("west.yaml", "[]"),
            ("clusters.toml", text),
        ];
        (Folder::with(&files).run(BOTH).exits(2)).warns("clusters.toml: the file is empty");
    }
}

#[test]
fn standard_input_is_read_like_a_file() {
    let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "status": {"podIP": "10.1.0.1"}}"#;
    let folder = Folder::with(&[("pod.yaml", POD)]);
    folder.run("export east=pod.yaml --out file").exits(0);
    let index = |name: &str| std::fs::read(folder.path().join(name).join("index.toml")).unwrap();
    for input in [
        POD.into(),
        format!("{pod}\n{pod}\n"),
        format!("{pod}\n---\n{pod}\n"),
    ] {
        folder
            .feed_capped("export east=- --out piped", input)
            .exits(0);
        assert_eq!(index("piped"), index("file"));
    }
    (folder.feed_capped("export east=- --out piped", "").exits(2))
        .warns("standard input: holds no Kubernetes object");
    (folder
        .feed("export east=- west=- --out piped", POD)
        .exits(2))
    .warns("only once");
}

#[test]
fn aliases_that_expand_past_the_budget_are_refused_under_a_memory_cap() {
    let large = "x".repeat(1 << 20);
    let many = |item: &str| format!("{item}, ").repeat(5_000);
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {a: *a}}}";
    let mut nested =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {}\nl0: &l0 [a, a, a, a, a, a, a, a, a, a]\n"
            .to_owned();
    for level in 1..5 {
        nested += &format!(
            "l{level}: &l{level} [{}]\n",
            format!("*l{}, ", level - 1).repeat(10)
        );
    }
    let folder = Folder::with(&[]);
    for input in [
        format!("a: &a {large}\nkind: List\nitems: [{}]", many("*a")),
        format!("a: &a {large}\nkind: List\nitems: [{}]", many(pod)),
        format!("a: &a {{k: {large}}}\nb: {{<<: [{}]}}", many("*a")),
        format!("a: &a {large}\n? [{}]\n: b", many("*a")),
        format!("{nested}---\n").repeat(100),
    ] {
        (folder
            .feed_capped("export east=- --out policy", input)
            .exits(2))
        .warns("limit");
    }
    let tagged = format!("a: &a !{large} b\n? [{}]\n: b", many("*a"));
    (folder
        .feed_capped("export east=- --out policy", tagged)
        .exits(2))
    .warns("tag");

    // One such document is within the budget, but the budget covers all of a cluster's files.
    folder
        .feed_capped("export east=- --out policy", &nested)
        .exits(0);
    std::fs::create_dir(folder.path().join("many")).unwrap();
    for at in 0..100 {
        std::fs::write(folder.path().join(format!("many/{at}.yaml")), &nested).unwrap();
    }
    (folder
        .feed_capped("export east=many --out policy", "")
        .exits(2))
    .warns("aliases expand this cluster's manifests past the limit");
}
