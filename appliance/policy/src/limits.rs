//! What each cluster may cost the compiler.

/// Every cluster has these limits to itself, and so do the rules that belong to no cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of its rules once their lists are multiplied out. Each pair of a subject selector
    /// and a peer selector counts once for each of the rule's ranges and ports.
    pub pairs: usize,
    /// The work of matching its selectors against the endpoints of one cluster. A step is one label
    /// tested, or about ten bytes of tables.
    pub steps: usize,
    /// The names that one of its pods gives one port, counting those that rules use.
    pub port_names: usize,
    /// The states of the automata of its distinct regular expressions.
    pub pattern_states: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pairs: 10_000_000,
            steps: 50_000_000,
            port_names: 256,
            pattern_states: 1_000_000,
        }
    }
}
