//! The dialect-neutral policy and its TOML form.
