//! Reads typed values out of one object, by Kubernetes' rules, and names the field at error.
//!
//! `serde_json`'s own reader differs in ways that would widen a policy: it takes `[]` for a struct
//! of defaults, which as a selector matches everything. Here a struct is only ever a mapping, a
//! null field is a missing one, and a number or boolean may stand for its text and the reverse.

use std::fmt::{self, Display};

use picket_model::text::nearest;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Unexpected, Visitor};
use serde_json::Value;

/// An error in an object, with the path of the field that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    path: String,
    message: String,
}

pub type Checked<T> = Result<T, FieldError>;

impl FieldError {
    pub fn at(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            message: message.into(),
        }
    }

    /// Puts `key` in front of the error's path.
    pub fn within(mut self, key: impl Display) -> Self {
        let joined = self.path.is_empty() || self.path.starts_with('[');
        self.path = format!("{key}{}{}", if joined { "" } else { "." }, self.path);
        self
    }

    pub fn is_within(&self, key: &str) -> bool {
        self.path.split(['.', '[']).next() == Some(key)
    }

    pub fn unknown(field: &str, known: &[&str]) -> Self {
        Self::custom(match nearest(field, known.iter().copied()) {
            Some(near) => format!("unknown field `{field}`: did you mean `{near}`?"),
            None if known.is_empty() => format!("unknown field `{field}`: remove it"),
            None => format!("unknown field `{field}`: use {}", known.join(", ")),
        })
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

impl std::error::Error for FieldError {}

impl de::Error for FieldError {
    fn custom<T: Display>(message: T) -> Self {
        Self::at("", message.to_string())
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::unknown(field, known)
    }
}

pub fn ensure(holds: bool, path: impl Into<String>, message: impl Into<String>) -> Checked<()> {
    match holds {
        true => Ok(()),
        false => Err(FieldError::at(path, message)),
    }
}

pub fn read<T: DeserializeOwned>(value: &Value) -> Checked<T> {
    T::deserialize(Field(value))
}

/// The field `key` of a mapping, if it is there.
pub fn optional<T: DeserializeOwned>(value: &Value, key: &str) -> Checked<Option<T>> {
    read(&value[key]).map_err(|error| error.within(key))
}

pub fn or_default<T: DeserializeOwned + Default>(value: &Value, key: &str) -> Checked<T> {
    optional(value, key).map(Option::unwrap_or_default)
}

pub fn required<T: DeserializeOwned>(value: &Value, key: &str) -> Checked<T> {
    optional(value, key)?.ok_or_else(|| FieldError::custom(format_args!("missing field `{key}`")))
}

/// Reads each entry of the list `key`, with its position. A missing list is empty.
pub fn each<T>(
    parent: &Value,
    key: &str,
    mut read: impl FnMut(usize, &Value) -> Checked<T>,
) -> Checked<Vec<T>> {
    let entries = match &parent[key] {
        Value::Null => &[][..],
        Value::Array(entries) => entries,
        other => return Err(Field(other).mismatch("a list").within(key)),
    };
    let entries = entries.iter().enumerate().map(|(at, entry)| {
        let read = match entry.is_object() {
            true => read(at, entry),
            false => Err(Field(entry).mismatch("a mapping")),
        };
        read.map_err(|error| error.within(format_args!("{key}[{at}]")))
    });
    entries.collect()
}

/// The names of the fields that a mapping sets.
pub fn keys(value: &Value) -> impl Iterator<Item = &str> {
    let fields = value.as_object().into_iter().flatten();
    fields.filter(|(_, v)| !v.is_null()).map(|(k, _)| &**k)
}

/// Checks that a mapping has only the `known` fields.
pub fn only(value: &Value, known: &[&str]) -> Checked<()> {
    let stray = keys(value).find(|key| !known.contains(key));
    stray.map_or(Ok(()), |key| Err(FieldError::unknown(key, known)))
}

/// Checks that an object's top level has only the `known` fields and those common to all kinds.
pub fn top_level(object: &Value, known: &[&str]) -> Checked<()> {
    only(
        object,
        &[known, &["apiVersion", "kind", "metadata", "status"]].concat(),
    )
}

/// Reads the `spec` of a policy, and refuses any other top-level field.
pub fn spec<T: DeserializeOwned>(object: &Value) -> Checked<T> {
    top_level(object, &["spec"])?;
    required(object, "spec")
}

struct Field<'a>(&'a Value);

impl Field<'_> {
    fn mismatch(&self, expected: &str) -> FieldError {
        let found = match self.0 {
            Value::Null => Unexpected::Other("nothing"),
            Value::Bool(flag) => Unexpected::Bool(*flag),
            Value::Number(_) => Unexpected::Other("a number"),
            Value::String(text) => Unexpected::Str(text),
            Value::Array(_) => Unexpected::Other("a list"),
            Value::Object(_) => Unexpected::Other("a mapping"),
        };
        FieldError::custom(format_args!("expected {expected}, found {found}"))
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
            self.$target(visitor)
        }
    )+};
}

impl<'de> de::Deserializer<'de> for Field<'de> {
    type Error = FieldError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        self.0.deserialize_any(visitor).map_err(FieldError::custom)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        match self.0 {
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Number(number) if number.is_f64() => Err(FieldError::custom(
                "put this value in quotes, or 1.10 reads as 1.1",
            )),
            Value::Number(_) | Value::Bool(_) => visitor.visit_string(self.0.to_string()),
            _ => Err(self.mismatch("text")),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        let quoted = || self.0.as_str()?.trim().parse().ok();
        let number = self.0.as_i64().or_else(quoted);
        visitor.visit_i64(number.ok_or_else(|| self.mismatch("a whole number"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        let quoted = || self.0.as_str()?.trim().parse().ok();
        let number = self.0.as_f64().or_else(quoted).filter(|it| it.is_finite());
        // The addition turns -0 into 0, so that the two sort alike.
        visitor.visit_f64(number.ok_or_else(|| self.mismatch("a number"))? + 0.0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        // YAML 1.1's other booleans arrive as text, so that a label can be `yes`.
        let word = self.0.as_str().map(str::to_ascii_lowercase);
        match (self.0, word.as_deref()) {
            (Value::Bool(flag), _) => visitor.visit_bool(*flag),
            (_, Some("true" | "yes" | "on")) => visitor.visit_bool(true),
            (_, Some("false" | "no" | "off")) => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        let items = self.0.as_array().ok_or_else(|| self.mismatch("a list"))?;
        visitor.visit_seq(Items(items.iter().enumerate()))
    }

    /// Maps are only used for labels, where the API server reads a null as the empty string.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Checked<V::Value> {
        static EMPTY: Value = Value::String(String::new());
        let map = self
            .0
            .as_object()
            .ok_or_else(|| self.mismatch("a mapping"))?;
        let entries = map.iter();
        let entries = entries.map(|(k, v)| (k, if v.is_null() { &EMPTY } else { v }));
        visitor.visit_map(Entries(entries, None))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Checked<V::Value> {
        let map = self
            .0
            .as_object()
            .ok_or_else(|| self.mismatch("a mapping"))?;
        visitor.visit_map(Entries(map.iter().filter(|(_, v)| !v.is_null()), None))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Checked<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Checked<V::Value> {
        let word = self.0.as_str().filter(|word| words.contains(word));
        let word = word.ok_or_else(|| self.mismatch(&format!("one of {}", words.join(", "))))?;
        visitor.visit_enum(StrDeserializer::new(word))
    }

    forward!(deserialize_str: deserialize_string);
    forward!(deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32);

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u64 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = FieldError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Checked<Option<S::Value>> {
        let item = self.0.next().map(|(at, item)| {
            let read = seed.deserialize(Field(item));
            read.map_err(|error| error.within(format_args!("[{at}]")))
        });
        item.transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

/// The remaining entries of a mapping, and the entry whose key was just read.
struct Entries<'a, I>(I, Option<(&'a String, &'a Value)>);

impl<'de, I: Iterator<Item = (&'de String, &'de Value)>> de::MapAccess<'de> for Entries<'de, I> {
    type Error = FieldError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Checked<Option<S::Value>> {
        self.1 = self.0.next();
        let key = self
            .1
            .map(|(key, _)| seed.deserialize(StrDeserializer::new(key)));
        key.transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Checked<S::Value> {
        let (key, value) = self.1.expect("serde asks for a key before its value");
        let read = seed.deserialize(Field(value));
        read.map_err(|error| error.within(key))
    }
}
