//! What generated code says of a unit's members and events.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::Value;

use super::arguments::Arguments;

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
}

/// An event that the server sends.
#[derive(Debug)]
pub struct Emitted {
    pub(super) name: &'static str,
    pub(super) doc: &'static str,
    pub(super) data: Value,
    pub(super) answer: Option<Value>,
}

/// Gives the schema of a type.
pub type Source = fn(&mut SchemaGenerator) -> Value;

/// The [`Source`] of `T`.
pub fn source<T: Described + ?Sized>() -> Source {
    T::schema
}

/// A type that can be in a schema.
#[diagnostic::on_unimplemented(
    message = "`#[unit(schema)]` cannot describe `{Self}`",
    label = "`{Self}` does not implement `JsonSchema`",
    note = "add `#[derive(schemars::JsonSchema)]` to it, or to the type of yours that it holds",
    note = "a parameter can name a stand-in with `#[schemars(with = \"String\")]`, and a member can stay out with \
            `schema(skip)`"
)]
pub trait Described {
    /// Its schema, or a reference to it.
    fn schema(generator: &mut SchemaGenerator) -> Value;

    /// Its schema as a `#[serde(flatten)]` field.
    fn flattened(generator: &mut SchemaGenerator) -> Value
    where
        Self: Sized;
}

#[diagnostic::do_not_recommend]
impl<T: JsonSchema + ?Sized> Described for T {
    fn schema(generator: &mut SchemaGenerator) -> Value {
        generator.subschema_for::<T>().into()
    }

    fn flattened(generator: &mut SchemaGenerator) -> Value
    where
        T: Sized,
    {
        #[derive(JsonSchema)]
        struct Flattened<T> {
            #[schemars(flatten)]
            _fields: T,
        }
        Flattened::<T>::json_schema(generator).into()
    }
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

    /// Adds a member.
    pub fn member(
        &mut self,
        method: &'static str,
        deprecated: bool,
        arguments: impl FnOnce(&mut SchemaGenerator) -> Arguments,
        value: Option<Source>,
    ) {
        let (arguments, value) = (arguments(&mut self.input), value.map(|value| value(&mut self.output)));
        self.members.push(Member { method, deprecated, arguments, value });
    }

    /// Adds an event that the server sends.
    pub fn emitted(&mut self, name: &'static str, data: Source, answer: Option<Source>) -> &mut Emitted {
        let (data, answer) = (data(&mut self.output), answer.map(|answer| answer(&mut self.input)));
        self.emitted.push_mut(Emitted { name, doc: "", data, answer })
    }
}

impl Emitted {
    /// Sets its doc text.
    pub fn with_doc(&mut self, doc: &'static str) {
        self.doc = doc;
    }
}
