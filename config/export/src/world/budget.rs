//! Counts what each object of a cluster costs the export, against the [`Limits`].
//!
//! Code whose cost is not linear in one object's size takes an [`Allowance`] and pays before it does
//! the work. When a payment fails, that object fails closed. Nothing is refunded, so the work spent
//! on failed objects is bounded too.

use std::cell::{Cell, RefCell};
use std::fmt;

use hashbrown::HashMap;
use picket_model::{LabelSelector, Labels, Name, Ports, Rule, Selector};

use crate::config::Limits;

/// The cost of one step that writes nothing, such as a comparison or a lookup.
pub const STEP: usize = 16;

/// The limit that an object has passed.
#[derive(Clone, Copy, Debug)]
pub enum OverLimit {
    Object(usize),
    Namespace(usize),
    Cluster(usize),
    Entry(usize),
    /// A number of things, and what they are.
    Count(usize, &'static str),
}

pub type Metered<T = ()> = Result<T, OverLimit>;

impl fmt::Display for OverLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, bytes) = match *self {
            Self::Object(bytes) => ("exporting it takes", bytes),
            Self::Namespace(bytes) => ("exporting its namespace takes", bytes),
            Self::Cluster(bytes) => ("exporting its cluster takes", bytes),
            Self::Entry(bytes) => ("the names and labels of one of its entries take", bytes),
            Self::Count(count, what) => {
                return write!(f, "there are more than {count} {what}, the limit");
            }
        };
        let mebibytes = bytes as f64 / f64::from(1 << 20);
        write!(f, "{what} more than {mebibytes} MiB, the limit")
    }
}

/// Fails if there are more than `limit` of `what`.
pub fn check_count(count: usize, limit: usize, what: &'static str) -> Metered {
    match count <= limit {
        true => Ok(()),
        false => Err(OverLimit::Count(limit, what)),
    }
}

/// What one cluster has used.
pub struct Budget<'a> {
    pub limits: &'a Limits,
    bytes: Cell<usize>,
    rules: Cell<usize>,
    bytes_by_namespace: RefCell<HashMap<Name, usize>>,
    /// The size of each large label selector that has been paid for.
    selector_sizes: RefCell<HashMap<LabelSelector, usize>>,
}

impl<'a> Budget<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self {
            limits,
            bytes: Cell::new(0),
            rules: Cell::new(0),
            bytes_by_namespace: RefCell::default(),
            selector_sizes: RefCell::default(),
        }
    }

    /// The allowance of one object in `namespace`, which is empty for a cluster-scoped object.
    pub fn allowance<'b>(&'b self, namespace: &'b str) -> Allowance<'b> {
        let limits = self.limits;
        let of_namespace = match namespace {
            "" => usize::MAX,
            name => {
                let used = self.bytes_by_namespace.borrow().get(name).copied();
                limits.namespace_bytes.saturating_sub(used.unwrap_or(0))
            }
        };
        let of_cluster = limits.cluster_bytes.saturating_sub(self.bytes.get());
        let (shared, tightest) = match limits.object_bytes.min(of_namespace).min(of_cluster) {
            least if least == limits.object_bytes => (least, OverLimit::Object(least)),
            least if least == of_namespace => (least, OverLimit::Namespace(limits.namespace_bytes)),
            least => (least, OverLimit::Cluster(limits.cluster_bytes)),
        };
        Allowance {
            budget: self,
            namespace: Some(namespace),
            spent: Cell::new(0),
            limit: shared + limits.reserved_bytes,
            tightest,
        }
    }

    /// An allowance for applying another cluster's policies to `pods` pods of this one. Both
    /// clusters decide that cost, so it is charged to neither.
    pub fn joint_allowance(&self, pods: usize) -> Allowance<'_> {
        let limit = self.limits.object_bytes + pods * self.limits.reserved_bytes;
        Allowance {
            budget: self,
            namespace: None,
            spent: Cell::new(0),
            limit,
            tightest: OverLimit::Object(limit),
        }
    }
}

/// What one object may still use. Dropping it charges the namespace and the cluster.
pub struct Allowance<'a> {
    budget: &'a Budget<'a>,
    /// `None` for a joint allowance.
    namespace: Option<&'a str>,
    spent: Cell<usize>,
    limit: usize,
    tightest: OverLimit,
}

impl Allowance<'_> {
    /// Fails if `bytes` more could not be spent.
    pub fn check(&self, bytes: usize) -> Metered {
        match bytes <= self.limit - self.spent.get() {
            true => Ok(()),
            false => Err(self.tightest),
        }
    }

    pub fn spend(&self, bytes: usize) -> Metered {
        self.check(bytes)?;
        self.spent.set(self.spent.get() + bytes);
        Ok(())
    }

    /// Fails if one rule or endpoint may not have `text` bytes of names and labels.
    pub fn check_entry(&self, text: usize) -> Metered {
        match self.budget.limits.entry_bytes {
            limit if text > limit => Err(OverLimit::Entry(limit)),
            _ => Ok(()),
        }
    }

    /// Pays for `text` bytes of names and labels in one rule or endpoint.
    pub fn spend_entry(&self, text: usize) -> Metered {
        self.check_entry(text)?;
        self.spend(text)
    }

    /// Pays for a rule or isolation that has `text` bytes beside its selectors and ports.
    pub fn spend_rule<'s>(
        &self,
        mut text: usize,
        selectors: impl IntoIterator<Item = &'s Selector>,
        ports: &[Ports],
    ) -> Metered {
        let budget = self.budget;
        check_count(
            budget.rules.get() + 1,
            budget.limits.rules,
            "rules in its cluster",
        )?;
        self.spend(size_of::<Rule>() + size_of_val(ports))?;
        for ports in ports {
            if let Ports::Named { name, .. } = ports {
                text += name.len();
            }
        }
        for selector in selectors {
            text += self.spend_selector(selector)?;
        }
        self.spend_entry(text)?;
        budget.rules.set(budget.rules.get() + 1);
        Ok(())
    }

    /// Pays for the fixed size of `selector`, and returns the size of its text.
    fn spend_selector(&self, selector: &Selector) -> Metered<usize> {
        self.spend(size_of::<Selector>())?;
        let names = selector
            .tags
            .iter()
            .chain(&selector.namespace)
            .chain(&selector.name);
        let mut text = names.map(Name::len).sum::<usize>();
        text += self.label_text(&selector.labels)? + self.label_text(&selector.namespace_labels)?;
        for except in &selector.except {
            text += self.spend_selector(except)?;
        }
        Ok(text)
    }

    /// A large label selector is shared in memory and written once in each file, which holds well
    /// over `RULES_PER_FILE` rules. So only its first use costs its whole size.
    fn label_text(&self, labels: &LabelSelector) -> Metered<usize> {
        const SMALL: usize = 256;
        const RULES_PER_FILE: usize = 128;
        if labels.is_empty() {
            return Ok(0);
        }
        let mut sizes = self.budget.selector_sizes.borrow_mut();
        if let Some(&size) = sizes.get(labels) {
            return self
                .check_entry(size)
                .map(|()| SMALL + size / RULES_PER_FILE);
        }
        let size = selector_size(labels);
        if size > SMALL {
            sizes.insert(labels.clone(), size);
        }
        Ok(size)
    }
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        let budget = self.budget;
        let shared = self
            .spent
            .get()
            .saturating_sub(budget.limits.reserved_bytes);
        if let Some(namespace) = self.namespace.filter(|_| shared > 0) {
            budget.bytes.set(budget.bytes.get() + shared);
            *budget
                .bytes_by_namespace
                .borrow_mut()
                .entry(namespace.into())
                .or_default() += shared;
        }
    }
}

/// The size of some names, with a little for each so that empty ones count.
pub fn text_size<'a>(names: impl IntoIterator<Item = &'a str>) -> usize {
    names.into_iter().map(|name| name.len() + 4).sum()
}

pub fn labels_size(labels: &Labels) -> usize {
    text_size(labels.pairs().flat_map(|(key, value)| [key, value]))
}

pub fn selector_size(labels: &LabelSelector) -> usize {
    let names = labels.iter().flat_map(|(key, constraint)| {
        let values = constraint.one_of.iter().flatten().chain(&constraint.not_in);
        values.chain([key])
    });
    text_size(names.map(Name::as_str))
}
