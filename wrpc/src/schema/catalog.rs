//! The declared types under their final names. Both documents are written from this.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    declared::{Declared, Emitted, INPUT, Member, OUTPUT},
    errors::ErrorType,
    json,
    names::{COMPONENTS, Definitions, Names},
};
use crate::{
    descriptor::{Descriptor, UnitDescriptor},
    limit::Policy,
};

/// Members and events are sorted by name.
pub(super) struct Catalog {
    pub(super) definitions: Definitions,
    pub(super) members: Vec<Entry>,
    pub(super) emitted: Vec<Emitted>,
}

pub(super) struct Entry {
    pub(super) unit: &'static UnitDescriptor,
    pub(super) descriptor: &'static Descriptor,
    pub(super) types: Member,
}

impl Entry {
    /// The limits of the member and its unit that can refuse a call.
    pub(super) fn limits(&self) -> impl Iterator<Item = &'static Policy> + use<> {
        let is_off = self.descriptor.limits_off();
        let inherited = self.unit.limits().iter().filter(move |it| !is_off || it.is_concurrency());
        inherited.chain(self.descriptor.limits()).filter(|it| !it.is_shadow())
    }

    /// A sentence for each of its limits.
    pub(super) fn limit_remarks(&self) -> impl Iterator<Item = String> + use<> {
        self.limits().map(|it| format!("{} limit: {it}.", if it.is_concurrency() { "Concurrency" } else { "Rate" }))
    }
}

impl Catalog {
    pub(super) fn new(units: impl Iterator<Item = &'static UnitDescriptor>, declared: Declared) -> Self {
        let Declared { mut input, mut output, members, mut emitted } = declared;
        let [input, output]: [Definitions; 2] =
            [&mut input, &mut output].map(|generator| generator.take_definitions(false).into_iter().collect());
        let names = Names::new(&input, &output);
        let finish = |schema: &mut Value| {
            names.rewrite(schema);
            json::visit(schema, &mut bound_integer);
            schema.sort_all_objects();
        };

        let mut definitions = Definitions::new();
        for (direction, of_direction) in [(INPUT, input), (OUTPUT, output)] {
            for (name, mut schema) in of_direction {
                finish(&mut schema);
                definitions.extend(names.of(direction, name).map(|name| (name.clone(), schema)));
            }
        }
        emitted.sort_by_key(|event| event.name);
        emitted.iter_mut().flat_map(|event| event.answer.iter_mut().chain([&mut event.data])).for_each(finish);

        let mut types: BTreeMap<_, _> = members.into_iter().map(|member| (member.method, member)).collect();
        types.values_mut().flat_map(|it| it.value.iter_mut().chain([&mut it.arguments.schema])).for_each(finish);
        types.values_mut().flat_map(|it| &mut it.errors).flat_map(ErrorType::schemas_mut).for_each(finish);
        let all = units.flat_map(|unit| unit.members().iter().map(move |descriptor| (unit, descriptor)));
        let mut members: Vec<_> = all
            .filter_map(|(unit, descriptor)| {
                Some(Entry { unit, descriptor, types: types.remove(descriptor.method())? })
            })
            .collect();
        members.sort_by_key(|member| member.descriptor.method());
        Self { definitions, members, emitted }
    }

    /// Returns the name and the schema of the definition that `schema` refers to.
    pub(super) fn referent(&self, schema: &Value) -> Option<(&String, &Value)> {
        self.definitions.get_key_value(schema["$ref"].as_str()?.strip_prefix(COMPONENTS)?)
    }
}

/// Gives an integer the bounds of its type, which schemars does only for the narrow ones.
fn bound_integer(schema: &mut Map<String, Value>) {
    let (min, max): (i64, u64) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => (i32::MIN.into(), i32::MAX.unsigned_abs().into()),
        Some("uint32") => (0, u32::MAX.into()),
        Some("int64" | "int") => (i64::MIN, i64::MAX.unsigned_abs()),
        Some("uint64" | "uint") => (0, u64::MAX),
        _ => return,
    };
    schema.entry("minimum").or_insert(min.into());
    schema.entry("maximum").or_insert(max.into());
}
