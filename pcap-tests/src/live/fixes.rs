//! Finds the commands in the fixes that `picket doctor` prints.

/// A fix is either a command, or a sentence with its commands in backquotes. Settings are in
/// backquotes too.
pub fn commands_in(fix: &str) -> Vec<&str> {
    const PROGRAMS: [&str; 5] = ["ethtool ", "ip ", "nsenter ", "picket ", "ulimit "];
    let is_command = |text: &&str| PROGRAMS.iter().any(|program| text.starts_with(program));
    let quoted = fix.split('`').skip(1).step_by(2);
    [fix].into_iter().chain(quoted).filter(is_command).collect()
}
