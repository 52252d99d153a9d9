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
        ("west.yaml", ""),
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
