//! Writes names from clusters so that they stay text. The output is printable ASCII, and means the
//! same in TOML and in YAML.

use std::fmt::Write;

fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        let _ = match c {
            ' '..='~' => out.write_char(c),
            ..='\u{ffff}' => write!(out, "\\u{:04X}", u32::from(c)),
            _ => write!(out, "\\U{:08X}", u32::from(c)),
        };
    }
}

pub fn string(text: &str) -> String {
    let mut out = String::from('"');
    escape(&text.replace('\\', "\\\\").replace('"', "\\\""), &mut out);
    out + "\""
}

/// One line, with its line break.
pub fn comment(text: &str) -> String {
    let mut out = String::from(if text.is_empty() { "#" } else { "# " });
    escape(text, &mut out);
    out + "\n"
}
