//! Builds the tree of one YAML or JSON document, within the limits.
//!
//! A list's items become trees one at a time, and each is dropped once it is parsed. So memory
//! depends on the number of objects, not on the size of the file.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::document::{Collector, DUPLICATE_KEY, Document, set_twice};
use super::limits::{MAX_OBJECT_BYTES, MAX_OBJECTS, VALUE_BYTES, spend_budget, too_many_objects};

/// The memory that a value takes in a tree, besides its text.
const NODE_BYTES: usize = 64;

/// A parsed document.
pub struct Parsed(pub Document);

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut collector = Collector::default();
        let builder = TreeBuilder {
            room: &Cell::new(MAX_OBJECT_BYTES),
            level: Level::Document(&mut collector),
        };
        let tree = builder.deserialize(from)?;
        Ok(Self(collector.finish(&tree)))
    }
}

struct TreeBuilder<'a> {
    /// The bytes of memory left for the object being read.
    room: &'a Cell<usize>,
    level: Level<'a>,
}

enum Level<'a> {
    Document(&'a mut Collector),
    /// The `items` of a document.
    Items(&'a mut Collector),
    Nested,
}

impl<'a> TreeBuilder<'a> {
    fn nested(room: &'a Cell<usize>) -> Self {
        let level = Level::Nested;
        Self { room, level }
    }

    /// Counts `memory` against the object's limit, and `expanded` against the cluster's budget.
    fn spend<E: de::Error>(&self, memory: usize, expanded: u64) -> Result<(), E> {
        let left = self.room.get().checked_sub(memory).ok_or_else(|| {
            let limit = MAX_OBJECT_BYTES >> 20;
            E::custom(format_args!(
                "one object, with its aliases expanded, takes more than {limit} MiB, the limit"
            ))
        })?;
        self.room.set(left);
        spend_budget(expanded).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for TreeBuilder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.spend(NODE_BYTES, VALUE_BYTES)?;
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

impl<'de> Visitor<'de> for TreeBuilder<'_> {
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
        self.spend(text.len(), text.len() as u64)?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        let (Level::Document(collector) | Level::Items(collector)) = self.level else {
            while let Some(item) = seq.next_element_seed(TreeBuilder::nested(self.room))? {
                items.push(item);
            }
            return Ok(items.into());
        };
        while let Some(item) =
            seq.next_element_seed(TreeBuilder::nested(&Cell::new(MAX_OBJECT_BYTES)))?
        {
            collector.push(&item);
            if collector.count() > MAX_OBJECTS {
                return Err(de::Error::custom(too_many_objects()));
            }
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let (mut fields, mut merged) = (Map::new(), Vec::new());
        while let Some(key) = map.next_key_seed(TreeBuilder::nested(self.room))? {
            let key = match key {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => {
                    return Err(de::Error::custom("a key must be a string"));
                }
                scalar => scalar.to_string(),
            };
            let level = match (&mut self.level, key.as_str()) {
                (Level::Document(collector), "items") => {
                    collector.start_items(fields.get("apiVersion"), fields.get("kind"));
                    Level::Items(collector)
                }
                _ => Level::Nested,
            };
            let (room, is_list) = (self.room, matches!(level, Level::Items(_)));
            let value = map.next_value_seed(TreeBuilder { room, level })?;
            // Charts often set a label twice, to the same value. That is no conflict.
            let conflicts = fields.get(&key).is_some_and(|old| is_list || *old != value);
            match key.as_str() {
                "<<" => merged.push(value),
                // Managed fields are most of a dump, and would be kept with each untyped item.
                "managedFields" => {}
                _ if !conflicts => drop(fields.insert(key, value)),
                "items" if is_list => return Err(de::Error::custom(set_twice(&key))),
                // The type decides whether the object is read, so its conflict is the one to keep.
                "apiVersion" | "kind" => drop(fields.insert(DUPLICATE_KEY.into(), key.into())),
                _ => drop(fields.entry(DUPLICATE_KEY).or_insert(key.into())),
            }
        }
        merge(&mut fields, merged).map_err(de::Error::custom)?;
        Ok(fields.into())
    }
}

/// Applies YAML's merge keys: a mapping's own entries come first, then those of each source in
/// order. The library could do this, but the entries that it discards would escape the budget.
fn merge(fields: &mut Map<String, Value>, sources: Vec<Value>) -> Result<(), &'static str> {
    for source in sources {
        match source {
            Value::Object(entries) => {
                for (key, value) in entries {
                    fields.entry(key).or_insert(value);
                }
            }
            Value::Array(sources) => merge(fields, sources)?,
            Value::Null => {}
            _ => return Err("the value of `<<` must be a mapping or a list of mappings"),
        }
    }
    Ok(())
}
