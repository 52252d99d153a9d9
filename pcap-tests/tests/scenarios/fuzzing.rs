//! The fuzz targets, on seeded input.

use fastrand::Rng;
use pcap_tests::fuzzing;

/// Runs `target` on inputs from `input`, and names the seed of one that fails.
fn on_seeds(seeds: u64, target: fn(&[u8]), input: impl Fn(&mut Rng) -> Vec<u8>) {
    for seed in 0..seeds {
        let input = input(&mut Rng::with_seed(seed));
        let result = std::panic::catch_unwind(|| target(&input));
        assert!(result.is_ok(), "seed {seed}");
    }
}

#[test]
fn damaged_frames_are_judged_soundly() {
    on_seeds(4000, fuzzing::parser, |random| {
        let mut input = vec![0; random.usize(3..160)];
        random.fill(&mut input[..2]);
        for _ in 0..random.usize(..4) {
            let at = random.usize(2..input.len());
            input[at] = random.u8(..) >> random.u8(..8);
        }
        input
    });
}

#[test]
fn random_traffic_never_passes_what_policy_denies() {
    on_seeds(300, fuzzing::engine, |random| {
        let mut input = vec![0; 1 + 8 * random.usize(..200)];
        random.fill(&mut input);
        input
    });
}
