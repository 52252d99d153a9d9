//! Frames and time in, verdicts out.
