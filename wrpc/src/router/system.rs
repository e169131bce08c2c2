//! The built-in unit, `system`.

use std::{borrow::Cow, collections::HashSet, marker::PhantomData, sync::Arc};

use futures_util::future::BoxFuture;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    Context, Result,
    connection::{check_role, no_session},
    descriptor::{Access, Descriptor, Kind, UnitDescriptor},
    limit::ArgValues,
    pipeline::{AnyUnit, Call, Output, Unit, present_token},
    util::unix_time,
};

/// The members that the constants of [`MemberId`](crate::call::MemberId) name. They have no handlers.
pub(crate) const PLACEHOLDERS: &UnitDescriptor = &UnitDescriptor::new(
    "system",
    "wrpc",
    &[
        member("system/not_found", Access::Public, ""),
        member("system/connect", Access::Public, ""),
        member("system/outside", Access::Public, ""),
    ],
);

const fn member(method: &'static str, access: Access, doc: &'static str) -> Descriptor {
    Descriptor::new(method, Kind::Procedure, "wrpc").with_access(access).with_doc(doc)
}

/// Who may call `system/introspect`, which lists units and members, with the doc text and `meta` of those that the
/// caller may call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Introspection {
    /// Anyone. The JavaScript client needs it to load a unit before signing in.
    #[default]
    Public,
    /// Callers with a session.
    Session,
    /// Nobody: the method is unknown.
    Off,
}

pub(crate) fn unit(introspection: Introspection) -> (&'static UnitDescriptor, Arc<dyn AnyUnit>) {
    let descriptor = match introspection {
        Introspection::Public => System::DESCRIPTOR,
        Introspection::Session => &const { UnitDescriptor::new("system", "wrpc", &const { members(Access::Session) }) },
        Introspection::Off => {
            &const { UnitDescriptor::new("system", "wrpc", System::DESCRIPTOR.members().split_at(2).0) }
        }
    };
    (descriptor, Arc::new(Arc::new(System)))
}

/// Written without the macro, since the access of one member is a setting.
struct System;

const fn members(introspection: Access) -> [Descriptor; 3] {
    [
        member("system/authenticate", Access::Public, "Presents a token on a live connection."),
        member("system/transports", Access::Public, "Tells what else is served."),
        member("system/introspect", introspection, "Describes the units with these keys, or all of them."),
    ]
}

#[derive(Deserialize)]
struct Token<'a> {
    #[serde(borrow)]
    token: Cow<'a, str>,
}

impl Unit for System {
    const DESCRIPTOR: &'static UnitDescriptor = &UnitDescriptor::new("system", "wrpc", &members(Access::Public));

    fn dispatch<'a>(_: &'a Arc<Self>, index: usize, call: Call<'a>) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let IgnoredAny = call.decode(PhantomData)?;
            let keys = (index == 2).then(|| call.decode(PhantomData).ok()).flatten();
            let token: Option<Token<'_>> = (index == 0).then(|| call.decode(PhantomData)).transpose()?;
            let admitted = call.admit(ArgValues::new()).await?;
            let cx = admitted.context();
            let result = match (token, index) {
                (Some(Token { token }), _) => authenticate(cx, &token).await?,
                (None, 1) => json!(*cx.router().0.announced.lock()),
                (None, _) => introspect(cx, keys),
            };
            admitted.reply(&result)
        })
    }
}

async fn authenticate(cx: &Context, token: &str) -> Result<Value> {
    let session = present_token(cx, cx.limiter(), token, true).await?.ok_or_else(no_session)?;
    let expires = session.expiry().map(unix_time);
    Ok(json!({ "user": session.user(), "expiresAt": expires.map(|expires| expires.as_millis() as u64) }))
}

fn introspect(cx: &Context, keys: Option<HashSet<String>>) -> Value {
    let (mut units, session) = (json!({}), cx.session());
    let may_call = |member: &Descriptor| {
        member.access() == Access::Public
            || session.as_ref().is_some_and(|session| check_role(member.role(), session).is_ok())
    };
    for unit in
        cx.router().0.parts.units.iter().filter(|unit| keys.as_ref().is_none_or(|keys| keys.contains(unit.key())))
    {
        // The JavaScript client can listen only to a unit that is listed.
        if unit.emits() {
            units[unit.key()] = json!({});
        }
        for member in unit.members().iter().filter(|member| member.kind() != Kind::Consumer) {
            let members = &mut units[unit.key()];
            let members = if member.kind() == Kind::Event { &mut members["on"] } else { members };
            members[member.name()] = describe(unit, member, may_call(member));
        }
    }
    units
}

fn describe(unit: &UnitDescriptor, member: &Descriptor, may_call: bool) -> Value {
    let mut description = json!({ "access": member.access() });
    if member.kind() == Kind::Subscription {
        description["kind"] = "subscription".into();
    }
    let mut meta = json!(member.all_meta()).as_object().cloned().unwrap_or_default();
    if !member.doc().is_empty() {
        meta.entry("description").or_insert(member.doc().into());
    }
    if may_call && !meta.is_empty() {
        description["meta"] = meta.into();
    }
    // A JavaScript client that sees a route sends its arguments in three parts.
    if let Some(route) = member.route().filter(|_| unit.has_three_parts(member)) {
        // It fills in only `:name`. The slashes that it escapes in a value are restored for `{*name}`.
        let path = route.path.replace("{*", "{").replace('{', ":").replace('}', "");
        description["http"] = json!({ "method": route.verb, "path": path, "status": route.status });
    }
    description
}
