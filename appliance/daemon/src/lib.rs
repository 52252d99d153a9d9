//! Pinned workers, reload and metrics.
