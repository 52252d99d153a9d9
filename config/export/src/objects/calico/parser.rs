//! Parses Calico's selector language, in one pass and with bounded recursion.
//!
//! ```text
//! selector = and { "||" and }
//! and      = unary { "&&" unary }
//! unary    = { "!" } ( "(" selector ")" | "all()" | "has(" key ")" | key test )
//! test     = ( "==" | "!=" | "contains" | "starts with" | "ends with" ) string
//!          | [ "not" ] "in" "{" [ string { "," string } [ "," ] ] "}"
//! ```

use picket_model::{Name, Substring};

use super::expression::{Expression, Label, Test};
use crate::objects::field::{Checked, FieldError};

const MAX_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 64;
/// Each level becomes a nested `except` in the export, and a TOML reader limits nesting too.
const MAX_LEVELS: usize = 24;

/// The label that Calico gives each namespace and service account.
const NAME: &str = "projectcalico.org/name";

/// What a selector's keys are labels of.
#[derive(Clone, Copy, PartialEq)]
pub enum Of {
    Endpoints,
    Namespaces,
    /// Namespaces, in a rule. Only there may the selector be `global()`.
    NamespacesOrGlobal,
    Accounts,
}

impl Of {
    /// Calico gives an endpoint the labels of its namespace and service account under a prefix.
    fn label(self, key: &str) -> Label {
        match (self, key) {
            (Self::Accounts, NAME) => Label::Account,
            (Self::Accounts, _) => Label::OfAccount(key.into()),
            (Self::Endpoints, "projectcalico.org/namespace") => Label::Namespace,
            (Self::Endpoints, "projectcalico.org/serviceaccount") => Label::Account,
            (Self::Endpoints, _) => match key.split_once('.') {
                Some(("pcns", key)) => Self::Namespaces.label(key),
                Some(("pcsa", key)) => Self::Accounts.label(key),
                _ => Label::Own(key.into()),
            },
            (_, NAME) => Label::Namespace,
            _ => Label::OfNamespace(key.into()),
        }
    }

    fn all(self) -> Expression {
        match self {
            Self::Endpoints => Expression::ALL,
            Self::Accounts => Expression::Test(Label::Account, Test::Exists),
            _ => Expression::Test(Label::Namespace, Test::Exists),
        }
    }
}

/// Parses the selector in `field`. An empty one is the same as none.
pub fn parse(field: &str, text: &str, of: Of) -> Checked<Option<Expression>> {
    let mut parser = Parser {
        text,
        rest: text,
        of,
        brackets: 0,
        has_global: false,
    };
    parser.whole().map_err(|why| FieldError::at(field, why))
}

type Parsed<T> = Result<T, String>;

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    of: Of,
    brackets: usize,
    has_global: bool,
}

fn is_in_key(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_./-".contains(c)
}

impl<'a> Parser<'a> {
    fn whole(&mut self) -> Parsed<Option<Expression>> {
        if self.text.len() > MAX_BYTES {
            return Err(format!("longer than {MAX_BYTES} bytes, the limit"));
        }
        if self.is_at_end() {
            return Ok(None);
        }
        let expression = self.or()?;
        if !self.is_at_end() {
            return Err(self.expected("`&&` or `||`"));
        }
        if self.has_global && (self.of != Of::NamespacesOrGlobal || expression != self.global()) {
            return Err("`global()` must be the whole `namespaceSelector` of a rule".into());
        }
        if expression.levels() > MAX_LEVELS {
            return Err(format!(
                "`&&` and `||` are nested more than {MAX_LEVELS} deep, the limit"
            ));
        }
        Ok(Some(expression))
    }

    fn or(&mut self) -> Parsed<Expression> {
        let mut any = Vec::new();
        while any.is_empty() || self.take("||") {
            match self.and()? {
                Expression::Or(more) => any.extend(more),
                one => any.push(one),
            }
        }
        Ok(joined(any, Expression::Or))
    }

    fn and(&mut self) -> Parsed<Expression> {
        let mut all = Vec::new();
        loop {
            match self.unary()? {
                Expression::And(more) => all.extend(more),
                one => all.push(one),
            }
            if !self.take("&&") {
                return Ok(joined(all, Expression::And));
            }
        }
    }

    fn unary(&mut self) -> Parsed<Expression> {
        let mut is_negated = false;
        while self.take("!") {
            is_negated = !is_negated;
        }
        let operand = match self.take("(") {
            true => self.bracketed()?,
            false => self.call_or_test()?,
        };
        Ok(match is_negated {
            true => operand.negated(),
            false => operand,
        })
    }

    fn bracketed(&mut self) -> Parsed<Expression> {
        if self.brackets == MAX_BRACKETS {
            return Err(format!(
                "brackets are nested more than {MAX_BRACKETS} deep, the limit"
            ));
        }
        self.brackets += 1;
        let inner = self.or()?;
        self.brackets -= 1;
        self.expect(")").map(|()| inner)
    }

    /// No word is reserved: `has` or `in` may be a key.
    fn call_or_test(&mut self) -> Parsed<Expression> {
        let word = self.key()?;
        if !matches!(word, "all" | "global" | "has") || !self.take("(") {
            return self.test(self.of.label(word));
        }
        let call = match word {
            "all" => self.of.all(),
            "has" => Expression::Test(self.of.label(self.key()?), Test::Exists),
            _ => {
                self.has_global = true;
                self.global()
            }
        };
        self.expect(")").map(|()| call)
    }

    fn global(&self) -> Expression {
        Of::Namespaces.all().negated()
    }

    fn test(&mut self, label: Label) -> Parsed<Expression> {
        let (holds, test) = if self.take("==") {
            (true, Test::OneOf(vec![self.string()?]))
        } else if self.take("!=") {
            (false, Test::OneOf(vec![self.string()?]))
        } else if self.take_words(&["in"]) {
            (true, self.set()?)
        } else if self.take_words(&["not", "in"]) {
            (false, self.set()?)
        } else if self.take_words(&["contains"]) {
            (true, Test::Substring(Substring::Contains(self.string()?)))
        } else if self.take_words(&["starts", "with"]) {
            (true, Test::Substring(Substring::StartsWith(self.string()?)))
        } else if self.take_words(&["ends", "with"]) {
            (true, Test::Substring(Substring::EndsWith(self.string()?)))
        } else {
            return Err(self
                .expected("`==`, `!=`, `in`, `not in`, `contains`, `starts with` or `ends with`"));
        };
        Ok(match holds {
            true => Expression::Test(label, test),
            false => Expression::Test(label, test).negated(),
        })
    }

    fn set(&mut self) -> Parsed<Test> {
        self.expect("{")?;
        let mut values = Vec::new();
        while !self.take("}") {
            values.push(self.string()?);
            if !self.take(",") {
                self.expect("}")?;
                break;
            }
        }
        Ok(Test::one_of(values))
    }

    /// Text in either kind of quotes. There are no escapes.
    fn string(&mut self) -> Parsed<Name> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) else {
            return Err(self.expected("a value in quotes"));
        };
        let Some((value, rest)) = self.rest.split_once(quote) else {
            self.rest = "";
            return Err(self.expected("a closing quote"));
        };
        self.rest = rest;
        Ok(value.into())
    }

    fn key(&mut self) -> Parsed<&'a str> {
        self.rest = self.rest.trim_ascii_start();
        let length = self.rest.find(|c| !is_in_key(c));
        let (key, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        if key.is_empty() {
            return Err(self.expected("a label's key"));
        }
        self.rest = rest;
        Ok(key)
    }

    fn is_at_end(&self) -> bool {
        self.rest.trim_ascii_start().is_empty()
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let rest = self.rest.strip_prefix(token);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    /// Takes an operator. The space between its words is optional, as in `notin`.
    fn take_words(&mut self, words: &[&str]) -> bool {
        let start = self.rest;
        let is_there =
            words.iter().all(|word| self.take(word)) && !self.rest.starts_with(is_in_key);
        if !is_there {
            self.rest = start;
        }
        is_there
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        match self.take(token) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{token}`"))),
        }
    }

    fn expected(&self, what: &str) -> String {
        let rest = self.rest.trim_ascii_start();
        let column = self.text[..self.text.len() - rest.len()].chars().count() + 1;
        match &rest[..rest.floor_char_boundary(20)] {
            "" => format!("expected {what} at the end of the selector"),
            found => format!("expected {what} at character {column}, found `{found}`"),
        }
    }
}

fn joined(parts: Vec<Expression>, join: fn(Vec<Expression>) -> Expression) -> Expression {
    <[Expression; 1]>::try_from(parts).map_or_else(join, |[only]| only)
}
