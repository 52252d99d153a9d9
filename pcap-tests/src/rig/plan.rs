//! What a scenario starts from, and the variants that it runs in.

use std::sync::OnceLock;

use picket_engine::{MAX_WORKERS, Settings, Setup, Steering};

use super::world::POLICY;
use crate::frames::Encap;

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub workers: usize,
    pub is_v6: bool,
    pub encap: Encap,
}

#[derive(Clone)]
pub struct Plan {
    pub policy: String,
    pub settings: Settings,
    /// The clusters behind each side.
    pub sides: Vec<Vec<&'static str>>,
    pub workers: Vec<usize>,
    /// Whether each is IPv6.
    pub families: Vec<bool>,
    pub encaps: Vec<Encap>,
}

impl Default for Plan {
    /// The default policy, with one worker and with four, in both families and every encapsulation.
    fn default() -> Self {
        let mut settings = Settings::default();
        // Small tables are quick to make.
        settings.flows.max.0 = 1024;
        settings.fragments.max_buffers.0 = 512;
        (
            settings.inspection.max_flows.0,
            settings.inspection.buffer_mib.0,
        ) = (256, 1);
        Self {
            policy: POLICY.into(),
            settings,
            sides: vec![vec!["east"], vec!["west"]],
            workers: vec![1, 4],
            families: vec![false, true],
            encaps: Encap::ALL.into(),
        }
    }
}

impl Plan {
    /// For scenarios that encapsulate their own frames, or do not need to.
    pub fn plain() -> Self {
        Self::default().encaps(&[Encap::Plain])
    }

    pub fn encaps(mut self, encaps: &[Encap]) -> Self {
        self.encaps = encaps.into();
        self
    }

    pub fn v4(mut self) -> Self {
        self.families = vec![false];
        self
    }

    pub fn v6(mut self) -> Self {
        self.families = vec![true];
        self
    }

    /// Adds to the end of the policy.
    pub fn with(mut self, toml: &str) -> Self {
        self.policy = format!("{}\n{toml}", self.policy);
        self
    }

    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    pub(super) fn setup(&self, workers: usize) -> Setup {
        // Building a `Steering` takes longer than most scenarios, and far longer than one fuzz
        // input.
        static STEERING: [OnceLock<Steering>; MAX_WORKERS] = [const { OnceLock::new() }; _];
        let steering = STEERING[workers - 1].get_or_init(|| Steering::even(workers, 1));
        let mut random = fastrand::Rng::with_seed(1);
        Setup {
            settings: self.settings.clone(),
            workers,
            sides: self.sides.len(),
            steering: steering.clone(),
            secret: std::array::from_fn(|_| random.u64(..)),
        }
    }
}
