//! Throwaway networks in namespaces, for the demo, tests and benchmarks.
