use std::collections::{HashMap, HashSet};

use picket_analysis::PortSet;
use picket_analysis::matrix::{Access, Grouping, Matrix, Options, Outcome, matrix};
use picket_model::Port;
use picket_policy::testing::{Generator, add_border};
use picket_policy::{AddressKind, Citation, Connection, Location, Snapshot, reference};

use crate::{
    add_conditions_on_odd_seeds, compile, endpoint_pairs, probes, random_connections, seeds,
    small_document,
};

fn by_namespace(snapshot: &Snapshot, with_rules: bool) -> Matrix {
    let options = Options {
        by: Grouping::Namespace,
        from: String::new(),
        to: String::new(),
        ports: PortSet::all(),
        with_rules,
    };
    matrix(snapshot.policy(), &options).unwrap()
}

/// The row and the column of `location`.
fn group(snapshot: &Snapshot, matrix: &Matrix, location: &Location) -> usize {
    let name = match (
        location.cluster().map(|id| snapshot.cluster_name(id)),
        location.kind(),
    ) {
        (None, _) => "outside".into(),
        (Some(cluster), AddressKind::Node) => format!("{cluster} (nodes)"),
        (Some(cluster), AddressKind::Network) => format!("{cluster} (other addresses)"),
        (Some(cluster), _) => format!(
            "{cluster}/{}",
            snapshot.endpoint(location).unwrap().namespace
        ),
    };
    matrix.sources.iter().position(|g| g.name == name).unwrap()
}

fn outcome(matrix: &Matrix, [row, column]: [usize; 2]) -> &Outcome {
    &matrix.outcomes[matrix.cells[row][column] as usize]
}

fn shown(matrix: &Matrix, cell: [usize; 2], port: Port) -> HashSet<Citation> {
    let decisions = outcome(matrix, cell).decisions.iter();
    let decisions = decisions.filter(|decided| decided.ports.contains(port));
    decisions.map(|d| matrix.rules[d.rule].clone()).collect()
}

/// The deciding rule, or the rules that decide the requests. Adds whether anything is allowed, and
/// whether everything is, to `verdicts`.
fn deciders(
    snapshot: &Snapshot,
    [source, destination]: [Location; 2],
    port: Port,
    verdicts: &mut HashSet<bool>,
) -> HashSet<Citation> {
    let decision = reference::trace(snapshot, &source, &destination, port).decision;
    verdicts.extend([decision.opens(), decision.is_allowed()]);
    let ids = match decision.is_inspected() {
        true => {
            let stages = snapshot.request_rules(&Connection {
                source,
                destination,
                port,
            });
            stages.into_iter().flat_map(|it| it.rules).collect()
        }
        false => vec![decision.rule().unwrap()],
    };
    (ids.into_iter().map(|id| Citation::of(snapshot, id))).collect()
}

#[test]
fn cells_between_endpoints_show_exactly_the_deciding_rules() {
    for seed in seeds() {
        let mut document = small_document(&mut Generator::new(seed));
        if seed % 3 == 2 {
            add_border(seed, &mut document);
        }
        add_conditions_on_odd_seeds(seed, &mut document);
        document.services.clear();
        let snapshot = compile(&document);
        let [matrix, brief] = [true, false].map(|rules| by_namespace(&snapshot, rules));
        let mut cells = HashMap::<_, Vec<_>>::new();
        for pair in endpoint_pairs(&snapshot) {
            let cell = pair.map(|location| group(&snapshot, &matrix, &location));
            cells.entry(cell).or_default().push(pair);
        }
        for (cell, pairs) in cells {
            let mut verdicts = HashSet::new();
            for port in probes() {
                let deciders: HashSet<_> = pairs
                    .iter()
                    .flat_map(|&p| deciders(&snapshot, p, port, &mut verdicts))
                    .collect();
                assert_eq!(shown(&matrix, cell, port), deciders, "seed {seed}, {port}");
            }
            let access = match (verdicts.contains(&true), verdicts.contains(&false)) {
                (true, false) => Access::All,
                (true, true) => Access::Some,
                (false, _) => Access::None,
            };
            assert_eq!(outcome(&matrix, cell).access, access, "seed {seed}");
            assert_eq!(outcome(&brief, cell).access, access, "seed {seed}");
        }
    }
}

#[test]
fn no_address_is_left_out() {
    for seed in seeds() {
        let mut generator = Generator::new(seed);
        let snapshot = compile(&generator.document());
        let matrix = by_namespace(&snapshot, true);
        for (pair, port) in random_connections(&mut generator, &snapshot) {
            let cell = pair.map(|location| group(&snapshot, &matrix, &location));
            let deciders = deciders(&snapshot, pair, port, &mut HashSet::new());
            assert!(
                shown(&matrix, cell, port).is_superset(&deciders),
                "seed {seed}, {pair:?} {port}"
            );
        }
    }
}
