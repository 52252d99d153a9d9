//! Applies the clock and the current Services to a policy's border rules.

use super::services::Expander;
use crate::{Document, Notice, Part, Policy, Rule};

impl Notice {
    /// The kind of the notice that takes the place of an expired border rule.
    pub const EXPIRED: &str = "expired";
}

impl Policy {
    /// This policy without the border rules that have expired by [`Self::now`], and with addresses
    /// and ports in place of the Services that the others name. A rule may become several, which are
    /// adjacent and have its origin and name.
    ///
    /// It keeps its revision, and shares every part that it can with `self` and `earlier`.
    pub fn resolved(&self, earlier: Option<&Self>) -> Self {
        if self.border_stage().is_none() {
            return self.clone();
        }
        let (now, mut expander) = (self.now(), Expander::new(self));
        let expiry = |rule: &Rule| rule.expires().filter(|&time| time <= now);
        let parts = self.parts().iter().map(|part| {
            let written = &part.document.rules;
            if (written.iter()).all(|it| expiry(it).is_none() && it.services().is_empty()) {
                return part.clone();
            }
            let mut document = Document {
                rules: Vec::new(),
                ..part.document.clone()
            };
            for rule in written {
                match expiry(rule) {
                    None => expander.add(rule, &mut document),
                    Some(time) => document.notices.push(Notice {
                        kind: Notice::EXPIRED.into(),
                        origin: rule.title(),
                        message: format!("it expired at {time}, and no longer applies"),
                    }),
                }
            }
            let mut earlier = earlier.into_iter().flat_map(Self::parts);
            let same = earlier.find(|it| it.is_derived() && it.document == document);
            same.cloned().unwrap_or_else(|| Part::derived(document))
        });
        self.with_checked_parts(parts.collect())
    }
}
