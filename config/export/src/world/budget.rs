//! Counts what each object of a cluster costs the export, against the [`Limits`].
//!
//! Code whose cost is not linear in one object's size takes an [`Allowance`] and pays before it does
//! the work. When a payment fails, that object fails closed. Nothing is refunded, so the work spent
//! on failed objects is bounded too.

use std::cell::{Cell, RefCell};
use std::fmt;

use hashbrown::{HashMap, HashSet};
use picket_model::{
    Field, LabelSelector, Labels, Name, NamedPorts, Pattern, Ports, RequestMatch, Rule, Selector,
};

use crate::config::Limits;
use crate::objects::Inventory;
use crate::objects::liqo::REMOTE_CLUSTER;

/// The cost of one step that writes nothing, such as a comparison or a lookup.
pub const STEP: usize = 16;

/// The cost of giving one port a generated name on one pod, in the export and once compiled.
pub const NAMED_PORT: usize = 128;

/// The cost of one notice about part of a rule.
pub const NOTICE: usize = 256;

/// The cost of one byte of a regular expression, which every reader of the export parses.
const REGEX_BYTE: usize = 32;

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
    /// The namespaces that are hosted for one consumer count as one, since that consumer decides how
    /// many there are. This maps each to the first of them.
    hosted: HashMap<&'a str, &'a str>,
    /// The large label selectors that have been paid for.
    paid_selectors: RefCell<HashSet<LabelSelector>>,
}

impl<'a> Budget<'a> {
    pub fn new(limits: &'a Limits, inventory: &'a Inventory) -> Self {
        let (mut first_of_consumer, mut hosted) = (HashMap::new(), HashMap::new());
        for namespace in inventory.namespaces.iter() {
            if let Some(consumer) = namespace.meta.label(REMOTE_CLUSTER) {
                let name = namespace.key.name.as_str();
                hosted.insert(name, *first_of_consumer.entry(consumer).or_insert(name));
            }
        }
        Self {
            limits,
            bytes: Cell::new(0),
            rules: Cell::new(0),
            bytes_by_namespace: RefCell::default(),
            hosted,
            paid_selectors: RefCell::default(),
        }
    }

    /// The allowance of one object in `namespace`, which is empty for a cluster-scoped object.
    pub fn allowance<'b>(&'b self, namespace: &'b str) -> Allowance<'b> {
        let limits = self.limits;
        let namespace = self.hosted.get(namespace).copied().unwrap_or(namespace);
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

    /// An allowance for what replaces an object that fails closed. It is charged to no one.
    pub fn reserve(&self) -> Allowance<'_> {
        self.uncharged(self.limits.reserved_bytes)
    }

    /// An allowance for applying another cluster's policies to `pods` pods of this one. Both
    /// clusters decide that cost, so it is charged to neither.
    pub fn joint_allowance(&self, pods: usize) -> Allowance<'_> {
        self.uncharged(self.limits.object_bytes + pods * self.limits.reserved_bytes)
    }

    fn uncharged(&self, limit: usize) -> Allowance<'_> {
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
    /// `None` if it is charged to no one.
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

    /// Fails if that many `copies` of `selectors` could not be paid for. It pays only for counting.
    pub fn check_copies(&self, selectors: &[Selector], copies: usize) -> Metered {
        let mut count = 0;
        for selector in selectors {
            selector.walk(&mut |_| count += 1);
        }
        self.spend(count * STEP)?;
        self.check((count * size_of::<Selector>()).saturating_mul(copies))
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

    /// Pays for one rule's conditions on requests.
    pub fn spend_requests(&self, requests: &[RequestMatch]) -> Metered {
        let mut text = 0;
        for test in requests.iter().flat_map(RequestMatch::tests) {
            self.spend(size_of_val(test) + size_of_val(&*test.patterns))?;
            if let Field::Header(name) = &test.field {
                text += name.len();
            }
            for pattern in &test.patterns {
                text += pattern.text().len();
                if let Pattern::Regex(regex) = pattern {
                    self.spend(REGEX_BYTE * regex.as_str().len() + regex.size())?;
                }
            }
        }
        self.spend_entry(text)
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

    /// A large label selector is shared in memory, and the rules that use it are written to one file
    /// with one copy of it. So only its first use costs its size.
    fn label_text(&self, labels: &LabelSelector) -> Metered<usize> {
        const LARGE_BYTES: usize = 1024;
        let size = labels.bytes();
        self.check_entry(size)?;
        let mut paid = self.budget.paid_selectors.borrow_mut();
        if paid.contains(labels) {
            return Ok(0);
        }
        if size >= LARGE_BYTES {
            self.check(size)?;
            paid.insert(labels.clone());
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

pub fn ports_size(ports: &NamedPorts) -> usize {
    ports
        .iter()
        .map(|(name, ports)| name.len() + ports.len() * STEP)
        .sum()
}
