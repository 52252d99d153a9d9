//! Finds the objects in one YAML or JSON document.
//!
//! A list's items become trees one at a time, each dropped once it is parsed, so memory follows
//! the number of objects and not the size of the file.

use std::cell::Cell;
use std::fmt;

use picket_model::Name;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{MAX_OBJECTS, too_many_objects};
use crate::objects::kinds::{Recognised, recognise};
use crate::objects::{Invalid, Kind, Object, field};

/// The memory that one object's tree may take. An API server stores at most 1.5 MiB of text.
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// What a value costs beside its text.
const NODE_BYTES: usize = 64;

pub enum Found {
    Object(Result<Box<Object>, Box<Invalid>>),
    Unsupported {
        kind: String,
        name: String,
    },
    /// A fault that is not one known object's.
    Invalid(String),
}

pub struct Objects(pub Vec<Found>);

impl<'de> Deserialize<'de> for Objects {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut list = List::default();
        let tree = Tree {
            room: &Cell::new(MAX_OBJECT_BYTES),
            place: Place::Document(&mut list),
        };
        let document = tree.deserialize(from)?;
        Ok(Self(list.finish(&document)))
    }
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

    /// If this is a list, the type of items that do not state theirs.
    fn of_items(&self) -> Option<Self> {
        let kind = self.kind.strip_suffix("List")?;
        Some(match kind {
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

/// The items of a document's list, so far.
#[derive(Default)]
struct List {
    /// The items' type, if the document named it before them.
    implied: Option<Type>,
    found: Vec<Found>,
    /// The JSON of items that wait for the list's `kind`, which sorts after `items`.
    untyped: Vec<Box<str>>,
}

impl List {
    fn push(&mut self, item: &Value) {
        let stated = Type::of_object(item);
        match &self.implied {
            None if stated.kind.is_empty() || stated.api_version.is_empty() => {
                self.untyped.push(item.to_string().into());
            }
            implied => collect(item, &implied.clone().unwrap_or_default(), &mut self.found),
        }
    }

    fn finish(mut self, document: &Value) -> Vec<Found> {
        let stated = Type::of_object(document);
        let implied = match stated.of_items() {
            Some(implied) => implied,
            None if document.is_array() => Type::default(),
            None if stated.kind.is_empty() && !self.found.is_empty() => {
                let message = "the list has no `kind`: was the file cut short?";
                return vec![Found::Invalid(message.into())];
            }
            None => {
                let mut found = Vec::new();
                collect(document, &Type::default(), &mut found);
                return found;
            }
        };
        let next_page = document["metadata"]["continue"].as_str();
        if next_page.is_some_and(|token| !token.is_empty()) {
            let message = "this is one page of a longer list: `metadata.continue` is set";
            return vec![Found::Invalid(message.into())];
        }
        for text in self.untyped {
            match serde_json::from_str(&text) {
                Ok(item) => collect(&item, &implied, &mut self.found),
                Err(error) => self.found.push(Found::Invalid(error.to_string())),
            }
        }
        self.found
    }
}

fn collect(object: &Value, implied: &Type, found: &mut Vec<Found>) {
    let stated = Type::of_object(object).or(implied);
    if let Some(implied) = stated.of_items() {
        let items = object["items"].as_array().into_iter().flatten();
        return items.for_each(|item| collect(item, &implied, found));
    }
    let name = || {
        let part = |key| object["metadata"][key].as_str();
        let parts: Vec<&str> = part("namespace").into_iter().chain(part("name")).collect();
        parts.join("/")
    };
    let Type { api_version, kind } = &stated;
    if kind.is_empty() {
        let group = api_version.split('/').next().unwrap_or_default();
        let is_ours = |k: &Kind| k.group() == group || api_version == "v1";
        let has_type = !api_version.is_empty() && Kind::ALL.iter().any(is_ours);
        if has_type && field::keys(object).any(|key| key == "metadata") {
            let message = format!("the {api_version} object `{}` has no `kind`", name());
            found.push(Found::Invalid(message));
        }
        return;
    }
    found.push(match recognise(api_version, kind) {
        Recognised::Known(kind, version) => {
            Found::Object(Object::read(kind, version, object).map(Box::new))
        }
        Recognised::Unsupported => Found::Unsupported {
            kind: format!(
                "{kind}.{}",
                api_version.split('/').next().unwrap_or_default()
            ),
            name: name(),
        },
        // Such as a reference in another tool's settings: `{kind: Service, name: web}`.
        Recognised::Mistaken(_) if api_version.is_empty() && !is_manifest(object) => return,
        Recognised::Mistaken(remedy) => {
            Found::Invalid(format!("{kind} {} ({api_version}): {remedy}", name()))
        }
        Recognised::Unrelated => return,
    });
}

fn is_manifest(object: &Value) -> bool {
    field::keys(object).any(|key| matches!(key, "metadata" | "spec"))
}

/// Builds a tree of bounded size, refusing a key that has two values.
struct Tree<'a> {
    /// The bytes left for the object being read.
    room: &'a Cell<usize>,
    place: Place<'a>,
}

enum Place<'a> {
    Document(&'a mut List),
    /// The `items` of a document.
    Items(&'a mut List),
    Inside,
}

impl<'a> Tree<'a> {
    fn inside(room: &'a Cell<usize>) -> Self {
        let place = Place::Inside;
        Self { room, place }
    }

    fn spend<E: de::Error>(&self, bytes: usize) -> Result<(), E> {
        let left = self.room.get().checked_sub(bytes).ok_or_else(|| {
            let limit = MAX_OBJECT_BYTES >> 20;
            E::custom(format_args!(
                "one object, with its aliases expanded, takes more than {limit} MiB, the limit"
            ))
        })?;
        self.room.set(left);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.spend(NODE_BYTES)?;
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty,)+) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )+};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    scalars! {
        visit_bool: bool,
        visit_i64: i64,
        visit_u64: u64,
        visit_f64: f64,
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        let (Place::Document(list) | Place::Items(list)) = self.place else {
            while let Some(item) = seq.next_element_seed(Tree::inside(self.room))? {
                items.push(item);
            }
            return Ok(items.into());
        };
        while let Some(item) = seq.next_element_seed(Tree::inside(&Cell::new(MAX_OBJECT_BYTES)))? {
            list.push(&item);
            if list.found.len() + list.untyped.len() > MAX_OBJECTS {
                return Err(de::Error::custom(too_many_objects()));
            }
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key_seed(Tree::inside(self.room))? {
            let key = match key {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => {
                    let message =
                        "`{{` starts a template: render it first, as with `helm template`";
                    return Err(de::Error::custom(message));
                }
                scalar => scalar.to_string(),
            };
            let place = match (&mut self.place, key.as_str()) {
                (Place::Document(list), "items") => {
                    let stated = Type::of(fields.get("apiVersion"), fields.get("kind"));
                    list.implied = stated.of_items().filter(|_| !stated.api_version.is_empty());
                    Place::Items(list)
                }
                _ => Place::Inside,
            };
            let room = self.room;
            let value = map.next_value_seed(Tree { room, place })?;
            // Charts often set a label twice, and mean one thing by it.
            let is_list = key == "items" && matches!(self.place, Place::Document(_));
            if fields
                .get(&key)
                .is_some_and(|earlier| is_list || *earlier != value)
            {
                let message = format_args!("`{key}` is set twice, to different values");
                return Err(de::Error::custom(message));
            }
            // The bulk of a dump, and of no use to an item that must wait for its kind.
            if key != "managedFields" {
                fields.insert(key, value);
            }
        }
        Ok(fields.into())
    }
}
