//! Collects the types of the members and events that generated code declares.

use std::collections::HashSet;

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::Value;

use super::{
    arguments::{Arguments, SchemaFn},
    errors::{ErrorFn, ErrorType},
};

/// Where the definitions of each direction are, until they have their final names.
pub(super) const INPUT: &str = "#/input/";
pub(super) const OUTPUT: &str = "#/output/";

/// The members and events of all units.
#[derive(Debug)]
pub struct Declared {
    /// Describes types as they are deserialized.
    pub(super) input: SchemaGenerator,
    /// Describes types as they are serialized.
    pub(super) output: SchemaGenerator,
    pub(super) members: Vec<Member>,
    pub(super) emitted: Vec<Emitted>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) method: &'static str,
    pub(super) deprecated: bool,
    pub(super) arguments: Arguments,
    /// The result, or a subscription's value. `None` is `()`.
    pub(super) value: Option<Value>,
    pub(super) errors: Vec<ErrorType>,
}

/// An event that the server sends.
#[derive(Debug)]
pub struct Emitted {
    pub(super) name: &'static str,
    pub(super) doc: &'static str,
    pub(super) data: Value,
    pub(super) answer: Option<Value>,
}

impl Declared {
    pub(super) fn new() -> Self {
        let at = |path: &'static str| SchemaSettings::draft2020_12().with(|it| it.definitions_path = path.into());
        Self {
            input: at(INPUT).for_deserialize().into_generator(),
            output: at(OUTPUT).for_serialize().into_generator(),
            members: Vec::new(),
            emitted: Vec::new(),
        }
    }

    /// Adds a member, with the schemas of its arguments, its result and its errors.
    pub fn member(
        &mut self,
        method: &'static str,
        deprecated: bool,
        arguments: impl FnOnce(&mut SchemaGenerator) -> Arguments,
        value: Option<SchemaFn>,
        errors: &[Option<ErrorFn>],
    ) {
        let (arguments, value) = (arguments(&mut self.input), value.map(|value| value(&mut self.output)));
        let described = errors.iter().flatten().map(|describe| describe(&mut self.output));
        // A guard and its member often have one error type.
        let mut seen = HashSet::new();
        let errors = described.filter(|error| seen.insert(error.union.clone())).collect();
        self.members.push(Member { method, deprecated, arguments, value, errors });
    }

    /// Adds an event that the server sends.
    pub fn emitted(&mut self, name: &'static str, data: SchemaFn, answer: Option<SchemaFn>) -> &mut Emitted {
        let (data, answer) = (data(&mut self.output), answer.map(|answer| answer(&mut self.input)));
        self.emitted.push_mut(Emitted { name, doc: "", data, answer })
    }
}

impl Emitted {
    pub fn with_doc(&mut self, doc: &'static str) {
        self.doc = doc;
    }
}
