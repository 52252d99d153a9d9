//! Rewrites a regular expression from the syntax of RE2 and Go, which Cilium and SMI's meshes use,
//! into that of Rust's `regex`. Some text that is literal in the first is an operator or an error in
//! the second.

use picket_model::Pattern;

/// The same expression in Rust's syntax. One that is malformed stays so.
pub fn rewrite(text: &str) -> String {
    let (mut out, mut rest) = (String::new(), text);
    while !rest.is_empty() {
        match take(&mut rest) {
            r"\Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out.push_str(&Pattern::escape(quoted));
                rest = after;
            }
            "[" => class(&mut rest, &mut out),
            "{" if !starts_with_counts(rest) => out.push_str(r"\{"),
            token => out.push_str(token),
        }
    }
    out
}

/// Removes the first character or escape from `rest`.
fn take<'a>(rest: &mut &'a str) -> &'a str {
    let text = *rest;
    let length: usize = match text.as_bytes() {
        [b'\\', b'x' | b'p' | b'P', b'{', ..] => text.find('}').map_or(text.len(), |at| at + 1),
        [b'\\', ..] => text.chars().take(2).map(char::len_utf8).sum(),
        _ => text.chars().next().map_or(0, char::len_utf8),
    };
    let (token, after) = text.split_at(length);
    *rest = after;
    match token {
        // Rust reads these as the edges of a word.
        r"\<" | r"\>" => &token[1..],
        _ => token,
    }
}

/// Whether `text` starts like `2}`, `2,}` or `2,5}`.
fn starts_with_counts(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').unwrap_or(rest);
    text.starts_with(is_digit) && rest.trim_start_matches(is_digit).starts_with('}')
}

/// The length of the name, such as `[:alpha:]`, with which `text` starts.
fn name_length(text: &str) -> Option<usize> {
    let is_in_name = |c: char| c == '^' || c.is_ascii_lowercase();
    let rest = text.strip_prefix("[:")?.trim_start_matches(is_in_name);
    Some(text.len() - rest.strip_prefix(":]")?.len())
}

/// Moves a class up to its closing bracket. In RE2, classes neither nest nor have operators such as
/// `&&` and `--`, and a `-` that makes no range is literal.
fn class(rest: &mut &str, out: &mut String) {
    out.push('[');
    if rest.starts_with('^') {
        out.push_str(take(rest));
    }
    let start = out.len();
    while !rest.is_empty() && (out.len() == start || !rest.starts_with(']')) {
        if let Some(length) = name_length(rest) {
            let (name, after) = (*rest).split_at(length);
            out.push_str(name);
            *rest = after;
            continue;
        }
        let first = take(rest);
        push_member(first, out);
        let is_set = matches!(first, r"\d" | r"\D" | r"\s" | r"\S" | r"\w" | r"\W");
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            out.push_str(take(rest));
            push_member(take(rest), out);
        }
    }
}

fn push_member(token: &str, out: &mut String) {
    if matches!(token, "[" | "]" | "-" | "&" | "~") {
        out.push('\\');
    }
    out.push_str(token);
}
