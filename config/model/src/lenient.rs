//! Serde helpers that accept a value however people type it: `"80"` for `80`, one item for a
//! list of one, any case for a keyword.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use compact_str::ToCompactString;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use crate::Name;

/// A string, whole number or boolean, as text. A float is refused: `1.10` would read as `1.1`.
pub struct Scalar(pub Name);

/// A scalar, a list of `L` or a table `T`. Used for values that have both a short and a long form.
pub(crate) enum Form<L, T> {
    Scalar(Name),
    List(Vec<L>),
    Table(T),
}

/// Implements a visitor's scalar methods, all of which convert the value to text.
macro_rules! visit_scalars {
    (|$text:ident| $body:expr) => {
        fn visit_str<E: de::Error>(self, $text: &str) -> Result<Self::Value, E> {
            $body
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
            self.visit_str(&number.to_compact_string())
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
            self.visit_str(&number.to_compact_string())
        }

        fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
            self.visit_str(&flag.to_compact_string())
        }
    };
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl Visitor<'_> for Text {
            type Value = Scalar;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes, or a whole number")
            }

            visit_scalars!(|text| Ok(Scalar(text.into())));
        }
        deserializer.deserialize_any(Text)
    }
}

impl<'de, L: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for Form<L, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any<L, T>(PhantomData<(L, T)>);
        impl<'de, L: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Any<L, T> {
            type Value = Form<L, T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes, a list or a table")
            }

            visit_scalars!(|text| Ok(Form::Scalar(text.into())));

            fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
                let mut items = Vec::with_capacity(seq.size_hint().unwrap_or(0));
                while let Some(item) = seq.next_element()? {
                    items.push(item);
                }
                items.shrink_to_fit();
                Ok(Form::List(items))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(Form::Table)
            }
        }
        deserializer.deserialize_any(Any(PhantomData))
    }
}

/// Any [`FromStr`] value, quoted or not. Useful inside lists and options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(deserializer)?;
        let parsed = text.trim().parse().map(Self);
        parsed.map_err(|error| de::Error::custom(format_args!("`{text}`: {error}")))
    }
}

/// For `deserialize_with`: any [`FromStr`] value, quoted or not.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    Parsed::deserialize(from).map(|Parsed(value)| value)
}

/// For `deserialize_with`: a list, or a single item in place of a list of one.
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    match Form::<T, T>::deserialize(from)? {
        Form::Scalar(text) => Ok(vec![T::deserialize(text.as_str().into_deserializer())?]),
        Form::List(items) => Ok(items),
        Form::Table(item) => Ok(vec![item]),
    }
}

/// For `deserialize_with`: a [`list`] whose key may be absent.
pub(crate) fn some_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<Vec<T>>, D::Error> {
    list(from).map(Some)
}

/// For `deserialize_with`: [`list`] of [`parsed`].
pub fn parsed_list<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    Ok(list(from)?.into_iter().map(|Parsed(item)| item).collect())
}

/// Implements serde for a type as its `Display` and `FromStr` text.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl ::serde::Serialize for $type {
            fn serialize<S: ::serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::lenient::parsed(from)
            }
        }
    };
}

/// Declares an enum whose variants are written as keywords, and read in any case.
#[macro_export]
macro_rules! keywords {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$meta])*
        $vis enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            /// Every variant, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| format!("use one of {}", [$($word),+].join(", ")))
            }
        }

        $crate::serde_as_text!($name);
    };
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
