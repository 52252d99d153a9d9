//! The record of what crossed the border.
