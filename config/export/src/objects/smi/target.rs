//! Parses TrafficTarget, in all four versions.

use picket_model::Name;
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::schema::PortNumber;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub destination: Subject,
    pub sources: Vec<Subject>,
    pub rules: Vec<RouteRef>,
    pub knows_bindings: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub kind: Name,
    pub name: Name,
    #[serde(default)]
    pub namespace: Name,
    pub port: Option<PortNumber>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteRef {
    pub kind: Name,
    pub name: Name,
    #[serde(default)]
    pub matches: Vec<Name>,
}

impl Target {
    pub fn read(version: &str, object: &Value) -> Checked<Self> {
        if version == "v1alpha1" {
            field::top_level(object, &["destination", "sources", "specs"])?;
            return Self::from_fields(version, object, "specs");
        }
        field::top_level(object, &["spec"])?;
        let spec = &object["spec"];
        let known = field::only(spec, &["destination", "sources", "rules"]);
        let read = known.and_then(|()| Self::from_fields(version, spec, "rules"));
        read.map_err(|error| error.within("spec"))
    }

    fn from_fields(version: &str, fields: &Value, rules: &str) -> Checked<Self> {
        let target = Self {
            destination: field::required(fields, "destination")?,
            sources: field::or_default(fields, "sources")?,
            rules: field::or_default(fields, rules)?,
            knows_bindings: version == "v1alpha4",
        };
        if let Some(at) = target
            .sources
            .iter()
            .position(|source| source.port.is_some())
        {
            return Err(FieldError::at(
                format!("sources[{at}].port"),
                "source ports are never matched",
            ));
        }
        if !matches!(version, "v1alpha1" | "v1alpha2") {
            let message = "this version takes its ports from a TCPRoute or UDPRoute";
            ensure(
                target.destination.port.is_none(),
                "destination.port",
                message,
            )?;
            ensure(
                !target.sources.is_empty(),
                "sources",
                "list at least one source",
            )?;
            ensure(!target.rules.is_empty(), rules, "list at least one route")?;
        }
        Ok(target)
    }
}
