//! Finds a caller from what an operator types, and tells how it stands with a limit.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    KeyBy, Limit, Outcome, Policy, Subject,
    changes::{Change, Standing, invalid, unix_millis},
    identity::Counted,
};
use crate::{Caller, Result};

/// One of the values that identify a caller.
#[derive(Serialize)]
pub(super) struct Field {
    kind: &'static str,
    name: &'static str,
}

/// A field for each of the policy's keys. Sessions and connections have no value that an operator could type.
pub(super) fn fields(policy: &Policy) -> Vec<Field> {
    let field = |key: &KeyBy| match *key {
        KeyBy::Ip => Field { kind: "address", name: "Address" },
        KeyBy::User => Field { kind: "user", name: "User" },
        KeyBy::Header(name) => Field { kind: "header", name },
        KeyBy::Arg(name) => Field { kind: "value", name },
        KeyBy::With(_) | KeyBy::WithArgs(_) => Field { kind: "value", name: "Key" },
        KeyBy::Session => Field { kind: "unknown", name: "session" },
        KeyBy::Connection => Field { kind: "unknown", name: "connection" },
        KeyBy::Global => Field { kind: "global", name: "everyone" },
    };
    policy.keys().iter().map(field).collect()
}

impl Limit {
    /// The callers that `values` can stand for, given one for each key. `7` may be a number or a text, so it gives two.
    pub(crate) async fn find(&self, values: &[String]) -> Result<Vec<Counted>> {
        let keys = self.policy().keys();
        if values.len() != keys.len() {
            return Err(invalid(format!("the limit counts by {} values", keys.len())));
        }
        let mut as_json = self.identify(&subject(keys, values, true)?).await?;
        let mut as_text = self.identify(&subject(keys, values, false)?).await?;
        if as_json.id == as_text.id {
            return Ok(vec![as_json]);
        }
        as_json.label += " (not text)";
        as_text.label += " (text)";
        Ok(vec![as_json, as_text])
    }

    /// What `caller` has left, and the changes that apply to it. A quota from `limit_with` is not known here.
    pub(crate) async fn inspect(&self, caller: &Counted) -> Result<Value> {
        let (core, name) = (&self.limiter.0, &*self.registered.buckets.name);
        let (charge, standing) = core.charge_of(&self.registered, caller.id);
        let verdict = self.peek_charge(&charge).await?;
        let status = match (standing, verdict.outcome) {
            (Standing::Banned(_), _) | (Standing::Counted, Outcome::Banned) => "banned",
            (Standing::Exempt, _) => "exempt",
            (Standing::Counted, Outcome::Refused) => "limited",
            (Standing::Counted, Outcome::Allowed) => "allowed",
        };
        let applies = |change: &Change| {
            change.caller.as_ref().is_some_and(|it| it.id == caller.id)
                && change.policy.as_ref().is_none_or(|policy| policy == name)
        };
        Ok(json!({
            "status": status,
            "isShadow": charge.shadow,
            "capacity": charge.rule.capacity_u64(),
            "remaining": verdict.remaining,
            "waitMs": verdict.wait.as_millis() as u64,
            "changes": core.changes.list(unix_millis(core.clock.wall()), usize::MAX, applies).0,
        }))
    }
}

fn subject<'a>(keys: &[KeyBy], values: &'a [String], reads_json: bool) -> Result<Subject<'a>> {
    let (mut caller, mut headers) = (Caller::named(""), HeaderMap::new());
    for (key, text) in keys.iter().zip(values.iter().map(|text| text.trim())) {
        match *key {
            KeyBy::Ip => caller = caller_at(text)?,
            KeyBy::Header(name) => {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(text).ok());
                headers.extend([header.ok_or_else(|| invalid(format!("no header {name} can have this value")))?]);
            }
            KeyBy::Session | KeyBy::Connection => {
                return Err(invalid("a session or connection can only be chosen from those that are limited".into()));
            }
            _ => {}
        }
        if text.is_empty() && !matches!(key, KeyBy::Global) {
            return Err(invalid("a value is missing".into()));
        }
    }
    let add = |subject: Subject<'a>, (key, text): (&KeyBy, &'a String)| {
        // Quotes always mean a text, so that one of several values can be a text and another a number.
        let json = serde_json::from_str(text).ok().filter(|json: &Value| reads_json || json.is_string());
        let value = json.unwrap_or_else(|| text.trim().into());
        match *key {
            KeyBy::User => subject.user(text.trim()),
            KeyBy::Arg(name) => subject.arg(name, &value),
            KeyBy::With(_) | KeyBy::WithArgs(_) => subject.value(&value),
            _ => subject,
        }
    };
    Ok(keys.iter().zip(values).fold(caller.with_headers(headers).into(), add))
}

/// Takes an address as the console shows it, or the name of a caller on a transport that has no addresses.
fn caller_at(text: &str) -> Result<Caller> {
    let address = text.split('/').next().filter(|it| it.contains(':')).unwrap_or(text);
    match address.parse::<IpAddr>() {
        Ok(address) => Ok(Caller::from_address(address)),
        // A mistyped address must not pass for a name, whose ban would do nothing.
        Err(_)
            if text.contains(['.', ':']) && text.chars().all(|it| it.is_ascii_hexdigit() || ".:/[]".contains(it)) =>
        {
            Err(invalid("this is no single IP address".into()))
        }
        Err(_) => Ok(Caller::named(text)),
    }
}
