#![no_main]

#[allow(dead_code)]
#[path = "../../appliance/inspect/tests/inspect/model/mod.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::fuzzing::http2(input));
