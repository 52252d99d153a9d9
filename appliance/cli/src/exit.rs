//! The exit status of a command that did its job. A command that fails returns an error instead.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The command was asked to look for problems or differences, and found some.
    Found = 1,
}

impl Exit {
    pub fn found_if(found: bool) -> Self {
        if found { Self::Found } else { Self::Success }
    }
}
