//! The rule for a namespace's name.

/// A name that no namespace can have would match nothing, so it is an error.
pub(crate) fn check_namespace(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match name.chars().all(is_allowed) && name.trim_matches('-') == name {
        true => Ok(()),
        false => Err(format!(
            "`{name}` is not a valid namespace: use lowercase letters, digits and `-`, and start \
             and end with a letter or digit"
        )),
    }
}
