//! The schema of a member's argument object, from its parameters.

use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

use super::{
    declared::{Described, Source},
    json,
    rules::{self, Rule},
    spelling::{Read, Spelling, Spy},
};

/// A member's argument object.
#[derive(Debug)]
pub struct Arguments {
    pub(super) schema: Value,
    /// How each named parameter is read from text.
    spellings: Vec<(&'static str, Spelling)>,
    /// Deserializes an `#[args]` parameter.
    whole: Option<Read>,
}

/// One named parameter.
#[derive(Debug)]
pub struct Parameter {
    /// Its key.
    pub name: &'static str,
    /// Its type on the wire.
    pub source: Source,
    /// Deserializes it.
    pub read: Read,
    /// Whether `#[serde(..)]` decides if it may be absent, whatever its type is.
    pub optional: Option<bool>,
    /// Its `#[schemars(description = "..")]`.
    pub description: Option<&'static str>,
    /// Its `#[garde(..)]`.
    pub rules: Vec<Rule>,
}

impl Arguments {
    /// An object with no parameters yet.
    pub fn none() -> Self {
        Self { schema: json!({ "type": "object" }), spellings: Vec::new(), whole: None }
    }

    /// What an `#[args]` parameter takes.
    pub fn whole(generator: &mut SchemaGenerator, source: Source, read: Read, rules: Vec<Rule>) -> Self {
        // Arguments are never null: absent ones arrive as an empty object.
        let mut schema = source(generator);
        rules::apply(&rules, &mut schema);
        Self { schema: json::without_null(schema), spellings: Vec::new(), whole: Some(read) }
    }

    /// Adds a named parameter.
    #[must_use]
    pub fn named(mut self, generator: &mut SchemaGenerator, parameter: Parameter) -> Self {
        let Parameter { name, source, read, optional, description, rules } = parameter;
        let (mut schema, found) = (source(generator), Spy::on_value(read));
        if let Some(description) = description {
            json::keywords(&mut schema).insert("description".into(), description.into());
        }
        rules::apply(&rules, &mut schema);
        if !optional.unwrap_or(found.optional) || rules.contains(&Rule::Required) {
            json::push(&mut self.schema, "required", name.into());
        }
        self.schema["properties"][name] = schema;
        self.spellings.push((name, found.spelling));
        self
    }

    /// Adds a `#[serde(flatten)]` parameter.
    #[must_use]
    pub fn flattened<T: Described>(mut self, generator: &mut SchemaGenerator) -> Self {
        let mut part = T::flattened(generator);
        let (mut keywords, mut rest) = (std::mem::take(json::keywords(&mut part)), Map::new());
        keywords.retain(|keyword, _| !["type", "title", "description"].contains(&keyword.as_str()));
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(fields)) => {
                    fields.into_iter().for_each(|(name, field)| self.schema["properties"][name] = field);
                }
                ("required", Value::Array(names)) => {
                    names.into_iter().for_each(|name| json::push(&mut self.schema, "required", name));
                }
                // A map takes what no other part has claimed.
                ("additionalProperties" | "unevaluatedProperties", value) => {
                    self.schema["unevaluatedProperties"] = value;
                }
                ("patternProperties", value) => self.schema["patternProperties"] = value,
                (_, value) => drop(rest.insert(keyword, value)),
            }
        }
        if !rest.is_empty() {
            json::push(&mut self.schema, "allOf", rest.into());
        }
        self
    }

    /// Whether the member has no parameters.
    pub(super) fn is_empty(&self) -> bool {
        self.whole.is_none() && self.schema == Self::none().schema
    }

    /// How the argument with this key is read from a path, a query or a form.
    pub(super) fn spelling(&self, key: &str) -> Spelling {
        let named = self.spellings.iter().find(|(name, _)| *name == key).map(|(_, spelling)| spelling.clone());
        named.or_else(|| Some(Spy::on_field(self.whole?, key).spelling)).unwrap_or(Spelling::Untyped)
    }
}
