//! A matrix as one HTML page that needs no other file.
//!
//! Names reach the page only as JSON, which its script puts into text nodes.

use std::io::{self, Write};

use super::report::Matrix;

impl Matrix {
    pub fn write_html(&self, out: &mut impl Write) -> io::Result<()> {
        // With no `<`, nothing in a name can end the element that holds the data.
        let data = serde_json::to_string(self)?.replace('<', "\\u003c");
        write!(
            out,
            include_str!("page.html"),
            style = include_str!("page.css"),
            script = include_str!("page.js"),
            data = data,
        )
    }
}
