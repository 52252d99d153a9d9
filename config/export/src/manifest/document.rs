//! Finds the Kubernetes objects in the tree of one YAML or JSON document.

use picket_model::Name;
use serde_json::Value;

use super::{names, unrendered};
use crate::objects::kinds::{Recognised, recognise};
use crate::objects::{Invalid, Kind, Object, field};

/// A mapping that sets a key twice, to different values, gets this extra entry, whose value is the
/// key. That is an error only if the mapping turns out to be in an object that picket reads.
pub const DUPLICATE_KEY: &str = "\0duplicate";

pub enum Found {
    Object(Result<Box<Object>, Box<Invalid>>),
    Unsupported {
        kind: String,
        name: String,
    },
    /// An error that always stops the read, even in `export --watch`.
    Invalid(String),
}

/// What a document or a file holds. A file has the greatest value of its documents.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    #[default]
    Comments,
    /// Nothing at all, or plain text such as a table or an error message from `kubectl`.
    Text,
    /// Structured data of another tool.
    Settings,
    /// An object of any kind, or a list, which may be empty.
    Kubernetes,
}

#[derive(Default)]
pub struct Document {
    pub found: Vec<Found>,
    pub content: Content,
    /// The top-level `kind`, such as `PodList`.
    pub kind: Name,
}

/// A manifest's `apiVersion` and `kind`, either of which may be missing.
#[derive(Clone, Default)]
struct Type {
    api_version: Name,
    kind: Name,
}

impl Type {
    fn of(api_version: Option<&Value>, kind: Option<&Value>) -> Self {
        let text = |v: Option<&Value>| v.and_then(Value::as_str).unwrap_or_default().trim().into();
        Self {
            api_version: text(api_version),
            kind: text(kind),
        }
    }

    fn of_object(object: &Value) -> Self {
        Self::of(object.get("apiVersion"), object.get("kind"))
    }

    fn is_complete(&self) -> bool {
        !self.api_version.is_empty() && !self.kind.is_empty()
    }

    fn group(&self) -> &str {
        self.api_version.split_once('/').unwrap_or_default().0
    }

    /// If this is a list, the type of the items that do not state their own.
    fn of_items(&self) -> Option<Self> {
        let (kind, suffix) = (self.kind).split_at_checked(self.kind.len().checked_sub(4)?)?;
        suffix.eq_ignore_ascii_case("List").then(|| match kind {
            "" => Self::default(),
            _ => Self {
                api_version: self.api_version.clone(),
                kind: kind.into(),
            },
        })
    }

    fn or(mut self, implied: &Self) -> Self {
        if self.kind.is_empty() {
            self.kind.clone_from(&implied.kind);
        }
        if self.api_version.is_empty() {
            self.api_version.clone_from(&implied.api_version);
        }
        self
    }
}

/// Takes the items of a document's list one at a time, and then the rest of the document.
#[derive(Default)]
pub struct Collector {
    /// The items' type, if the document stated it before them.
    implied: Option<Type>,
    document: Document,
    /// The JSON of items that need the list's `kind`, which `kubectl` prints after `items`.
    untyped: Vec<Box<str>>,
}

impl Collector {
    /// Gives the list's `apiVersion` and `kind`, as far as they came before its `items`.
    pub fn start_items(&mut self, api_version: Option<&Value>, kind: Option<&Value>) {
        let stated = Type::of(api_version, kind);
        self.implied = stated.of_items().filter(|_| stated.is_complete());
    }

    pub fn push(&mut self, item: &Value) {
        match &self.implied {
            None if !Type::of_object(item).is_complete() => {
                self.untyped.push(item.to_string().into());
            }
            implied => (self.document).collect(item, &implied.clone().unwrap_or_default()),
        }
    }

    /// How many items it holds.
    pub fn count(&self) -> usize {
        self.document.found.len() + self.untyped.len()
    }

    /// `tree` is the whole document, without the items that were pushed.
    pub fn finish(self, tree: &Value) -> Document {
        let (mut document, stated) = (self.document, Type::of_object(tree));
        let has_objects = document.content == Content::Kubernetes;
        let has_items = !stated.api_version.is_empty() && tree.get("items").is_some();
        let implied = match stated.of_items() {
            Some(implied) => implied,
            None if tree.is_array() => Type::default(),
            None if stated.kind.is_empty() && (has_objects || has_items) => {
                return Document::invalid("the list has no `kind`: was the file cut short?");
            }
            None => return Document::of_single(tree),
        };
        let next_page = tree["metadata"]["continue"].as_str();
        if next_page.is_some_and(|token| !token.is_empty()) {
            let message = "this is one page of a longer list: `metadata.continue` is set";
            return Document::invalid(message);
        }
        // An empty array is an empty list.
        document.note(match self.untyped.is_empty() {
            true => Content::Kubernetes,
            false => Content::Settings,
        });
        for text in self.untyped {
            match serde_json::from_str(&text) {
                Ok(item) => document.collect(&item, &implied),
                Err(error) => document.found.push(Found::Invalid(error.to_string())),
            }
        }
        // The tree still has items if a merge key brought them in.
        document.collect(tree, &Type::default());
        document.kind = stated.kind;
        document
    }
}

impl Document {
    fn invalid(message: &str) -> Self {
        Self {
            found: vec![Found::Invalid(message.into())],
            ..Self::default()
        }
    }

    fn of_single(tree: &Value) -> Self {
        let mut document = Self::default();
        document.note(match tree.as_object() {
            // A line such as `error: You must be logged in` is a mapping too.
            Some(fields) if fields.len() > 1 || !fields.values().all(Value::is_string) => {
                Content::Settings
            }
            _ => Content::Text,
        });
        document.collect(tree, &Type::default());
        document
    }

    fn note(&mut self, content: Content) {
        self.content = self.content.max(content);
    }

    fn collect(&mut self, object: &Value, implied: &Type) {
        let stated = Type::of_object(object).or(implied);
        // Two objects with no `---` between them look like this, and either could be a policy.
        if let Some(key @ ("apiVersion" | "kind")) = object[DUPLICATE_KEY].as_str() {
            let message = format!("{}: is a `---` missing?", set_twice(key));
            return self.found.push(Found::Invalid(message));
        }
        if let Some(implied) = stated.of_items() {
            self.note(Content::Kubernetes);
            let items = object["items"].as_array().into_iter().flatten();
            return items.for_each(|item| self.collect(item, &implied));
        }
        if stated.is_complete() && object.get("metadata").is_some() {
            self.note(Content::Kubernetes);
        }
        match read(object, &stated) {
            Ok(found) => self.found.extend(found),
            Err(why) => self.found.push(Found::Invalid(why)),
        }
    }
}

/// Returns `None` for anything that has no effect on a verdict.
fn read(object: &Value, stated: &Type) -> Result<Option<Found>, String> {
    let name = || {
        let part = |key| object["metadata"][key].as_str();
        let parts: Vec<&str> = part("namespace").into_iter().chain(part("name")).collect();
        parts.join("/")
    };
    let Type { api_version, kind } = stated;
    if kind.is_empty() {
        let is_known = |k: &Kind| api_version.split('/').next() == Some(k.group());
        let has_type =
            api_version == "v1" || !api_version.is_empty() && Kind::ALL.iter().any(is_known);
        if has_type && field::keys(object).any(|key| key == "metadata") {
            return Err(format!(
                "the {api_version} object `{}` has no `kind`",
                name()
            ));
        }
        return Ok(None);
    }
    let about = |why| format!("{kind} {}: {why}", name());
    if is_manifest(object) && !api_version.is_empty() {
        names::check_type(api_version, kind).map_err(about)?;
    }
    match recognise(api_version, kind) {
        Recognised::Known(kind, version) => {
            if let Some(key) = duplicate_key(object) {
                return Err(about(set_twice(&key)));
            }
            if !is_from_cluster(object) {
                unrendered::check_placeholders(kind, object).map_err(about)?;
                names::check(kind, object).map_err(about)?;
            }
            let object = Object::read(kind, version, object);
            Ok(Some(Found::Object(object.map(Box::new))))
        }
        Recognised::Unsupported => Ok(Some(Found::Unsupported {
            kind: format!(
                "{kind}.{}",
                api_version.split('/').next().unwrap_or_default()
            ),
            name: name(),
        })),
        // This is a reference in another tool's settings, such as `{kind: Service, name: web}`.
        Recognised::Mistaken(_) if api_version.is_empty() && !is_manifest(object) => Ok(None),
        Recognised::Mistaken(remedy) => Err(format!("{kind} {} ({api_version}): {remedy}", name())),
        Recognised::Unrelated if (api_version.as_str(), kind.as_str()) == ("v1", "Status") => {
            Err(format!(
                "this is an error from the API server: {}",
                object["message"]
            ))
        }
        Recognised::Unrelated if api_version.is_empty() || is_from_cluster(object) => Ok(None),
        Recognised::Unrelated => {
            unrendered::check_kind(stated.group(), kind).map_err(about)?;
            Ok(None)
        }
    }
}

/// An API server gives each object a UID. It has checked the object's names, and has the objects
/// that were rendered from it.
fn is_from_cluster(object: &Value) -> bool {
    object["metadata"]["uid"].is_string()
}

fn is_manifest(object: &Value) -> bool {
    field::keys(object).any(|key| matches!(key, "metadata" | "spec"))
}

pub fn set_twice(key: &str) -> String {
    format!("`{key}` is set twice, to different values")
}

/// The path of the first key that is marked with [`DUPLICATE_KEY`].
fn duplicate_key(value: &Value) -> Option<String> {
    match value {
        Value::Array(items) => items.iter().find_map(duplicate_key),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match key.as_str() {
            DUPLICATE_KEY => value.as_str().map(String::from),
            _ => duplicate_key(value).map(|path| format!("{key}.{path}")),
        }),
        _ => None,
    }
}
