//! Finds the mistakes that lie between the parts of a unit.

use proc_macro2::{Ident, Span};
use quote::quote;
use syn::ext::IdentExt;

use crate::{
    errors::{Errors, nearest, suggest},
    model::{
        Access, Cost, Form, Function, Key, Kind, Layout, Limit, Member, Param, Policy, Route, Rule, RuleKind, Segment,
        Signature, Unit,
    },
};

/// Keys of a unit's introspection that are not its members.
const RESERVED: [&str; 4] = ["on", "emits", "hooks", "consumes"];

pub(crate) fn unit(unit: &Unit, errors: &mut Errors) {
    if let Some(off) = unit.common.limits_off.filter(|_| !unit.common.limits.is_empty()) {
        errors.at(off, OFF_BESIDE_LIMIT);
    }
    if let Some(role) = unit.common.role.as_ref().filter(|_| unit.common.access == Some(Access::Public)) {
        errors.at(role.span, r#"a public unit has no session to hold a role; remove `role` or `access = "public"`"#);
    }
    for (index, event) in unit.emits.iter().enumerate() {
        if unit.emits[..index].iter().any(|earlier| earlier.constant == event.constant) {
            errors.on(&event.constant, format!("the event `{}` is declared twice; keep one", event.name));
        }
    }
    contract(unit, errors);
    for (index, member) in unit.members.iter().enumerate() {
        // An implementation has the names that its contract gives.
        if unit.contract().is_none() {
            name(member, &unit.members[..index], errors);
        }
        if let Some(route) = &member.route {
            collision(route, member, &unit.members[..index], errors);
            if member.kind == Kind::Subscription && route.verb == "HEAD" {
                errors.at(route.span, "the answer to a HEAD has no body to carry the values; use GET or POST");
            }
            if let Some(option) = route.cross_site_form.filter(|_| !unit.is_public(member)) {
                errors.at(option, r#"a form from another site comes without the session; add `access = "public"`"#);
            }
        }
        if let Some(off) = member.common.limits_off.filter(|_| !member.common.limits.is_empty()) {
            errors.at(off, OFF_BESIDE_LIMIT);
        }
        if unit.is_public(member) {
            public(unit, member, errors);
        }
        for policy in member.common.limits.iter().filter_map(Limit::declared) {
            if let Some(Cost::Bytes(span)) = policy.cost.as_ref().filter(|_| member.kind != Kind::Procedure) {
                let message = r#"`cost = "bytes"` counts an upload or a download, which only a procedure has"#;
                errors.at(*span, format!("{message}; name the limit, and call `cx.set_cost`"));
            }
        }
        if member.kind == Kind::Consumer {
            consumer(unit, member, &unit.members[..index], errors);
        }
        if let Some(signature) = &member.signature {
            params(signature, errors);
            body(member, signature, errors);
            limit_arguments(unit, member, signature, errors);
            lent_params(unit, member, signature, errors);
            if let Some(route) = &member.route {
                path_params(route, member, signature, errors);
            }
        }
    }
}

const OFF_BESIDE_LIMIT: &str = "`off` cannot stand beside a limit; keep either `rate_limit(off)` or the limit";

/// The limits that one side of a contract cannot have.
fn contract(unit: &Unit, errors: &mut Errors) {
    for common in unit.members.iter().map(|member| &member.common).chain([&unit.common]) {
        match unit.form {
            Form::Standalone => {}
            Form::Contract { .. } => {
                for function in common.all_limits().filter_map(Limit::declared).flat_map(Policy::functions) {
                    let message = "a contract's limits are constant; add this limit in the `impl` of the trait instead";
                    errors.on(&function.callee, message);
                }
            }
            Form::Implementation(_) => {
                if let Some(off) = common.limits_off {
                    errors.at(off, "a server cannot lift its contract's limits; write `rate_limit(off)` in the trait");
                }
            }
        }
    }
}

fn name(member: &Member, earlier: &[Member], errors: &mut Errors) {
    let name = &member.name.value;
    if RESERVED.contains(&name.as_str()) {
        let message = format!("the protocol reserves the name `{name}`; give this member another with `name = \"..\"`");
        errors.at(member.name.span, message);
    }
    // The compiler reports two methods of one name better.
    for other in earlier.iter().filter(|other| other.name.value == *name && other.method != member.method) {
        let message =
            format!("the method `{}` is already `{name}` on the wire; give one of them another `name`", other.method);
        between(member, other, member.name.span, &message, errors);
    }
}

fn collision(route: &Route, member: &Member, earlier: &[Member], errors: &mut Errors) {
    let alike = |pair: (&Segment, &Segment)| match pair {
        (Segment::Literal(ours), Segment::Literal(theirs)) => ours == theirs,
        (Segment::Param(_), Segment::Param(_)) | (Segment::Rest(_), Segment::Rest(_)) => true,
        _ => false,
    };
    let collides = |other: &Route| {
        other.verb == route.verb
            && other.segments.len() == route.segments.len()
            && other.segments.iter().zip(&route.segments).all(alike)
    };
    for other in earlier.iter().filter(|other| other.route.as_ref().is_some_and(collides)) {
        let message = format!("the route of `{}` matches the same requests; change the verb or the path", other.method);
        between(member, other, route.span, &message, errors);
    }
}

/// Reports a clash of two members, in the builds that have both.
fn between(one: &Member, other: &Member, span: Span, message: &str, errors: &mut Errors) {
    let (ours, theirs) = (&one.cfgs, &other.cfgs);
    errors.when(quote!(#ours #theirs), span, message);
}

/// What a member that needs no session cannot have.
fn public(unit: &Unit, member: &Member, errors: &mut Errors) {
    let method = &member.method;
    let require_session = match (unit.common.access, member.common.access) {
        (Some(Access::Public), None) => format!("give `{method}` `access = \"session\"`"),
        _ => r#"remove `access = "public"`"#.to_owned(),
    };
    if let Some(role) = &member.common.role {
        let message = format!("`{method}` is public, so its callers may have no session to hold a role");
        errors.at(role.span, format!("{message}; remove `role`, or {require_session}"));
    }

    let policies = || unit.limits_of(member).filter_map(Limit::declared);
    for key in policies().flat_map(|policy| &policy.keys) {
        if let Key::Plain(kind @ ("User" | "Session")) = key.value {
            let message =
                format!("`{method}` is public, so its callers may have no {} to count by", kind.to_lowercase());
            errors.at(key.span, format!("{message}; count by \"ip\", or {require_session}"));
        }
    }

    // A stack that holds a shared policy is left to the compiler, which knows its keys.
    let is_complete = !unit.common.limits_incomplete && !member.common.limits_incomplete;
    let examples = [r#"rate_limit(limit = 100, window = "1m")"#, "concurrency_limit(limit = 10)"];
    for (stack, example) in unit.stacks_of(member).into_iter().zip(examples) {
        let enforced = stack.filter(|limit| !limit.declared().is_some_and(|policy| policy.shadow));
        let picked: Option<Vec<_>> = enforced.map(|limit| limit.declared()?.picked_key()).collect();
        let Some(key) = picked.filter(|_| is_complete).and_then(|keys| keys.last().copied()) else { continue };
        let (how, unless) = match key.value {
            Key::Plain(_) => ("each time they reconnect", "if that is meant"),
            _ => ("with each value that they send", "if they cannot choose it"),
        };
        let message = format!("callers of the public `{method}` get a fresh bucket {how}");
        let advice = format!("add a limit by address too, as in `{example}`");
        errors.at(key.span, format!("{message}; {advice}, or, {unless}, add `trust_key`"));
    }
}

/// What a member with no caller cannot have.
fn consumer(unit: &Unit, member: &Member, earlier: &[Member], errors: &mut Errors) {
    let method = &member.method;
    if let Some(queue) = member.consumer.as_ref().map(|consumer| &consumer.queue) {
        let is_rival = |other: &&Member| other.consumer.as_ref().is_some_and(|other| other.queue.value == queue.value);
        for other in earlier.iter().filter(is_rival) {
            let message =
                format!("`{}` already consumes this queue, and each message goes to one consumer", other.method);
            between(member, other, queue.span, &format!("{message}; give each a queue of its own"), errors);
        }
    }
    let lift =
        if member.common.limits.is_empty() { format!(", or give `{method}` `rate_limit(off)`") } else { String::new() };
    for policy in unit.limits_of(member).filter_map(Limit::declared) {
        let lift = if policy.window.is_some() { lift.as_str() } else { "" };
        for key in &policy.keys {
            if let Key::Plain(kind @ ("User" | "Session" | "Connection")) = key.value {
                let message =
                    format!("`{method}` is a consumer, and a message has no {} to count by", kind.to_lowercase());
                errors.at(key.span, format!("{message}; remove `key` to count by queue, or count by `arg(..)`{lift}"));
            }
        }
        if let Some(span) = policy.punishment {
            let message = format!("`{method}` is a consumer, and a throttled message only waits for its turn");
            errors.at(span, format!("{message}; remove this{lift}"));
        }
    }
}

fn params(signature: &Signature, errors: &mut Errors) {
    for (index, param) in signature.params.iter().enumerate() {
        let has_key = |param: &Param| matches!(param.layout, Layout::Field | Layout::Body);
        let mut fields = signature.params[..index].iter().filter(|earlier| has_key(earlier));
        if let Some(other) = fields.find(|earlier| earlier.name == param.name && has_key(param)) {
            let message =
                format!("`{}` already has the key `{}` in the arguments; rename one", other.ident, param.name);
            errors.on(&param.ident, message);
        }
        matched_params(&param.rules, signature, errors);
    }
}

fn body(member: &Member, signature: &Signature, errors: &mut Errors) {
    let mut bodies = signature.params.iter().filter(|param| param.layout == Layout::Body);
    let Some(Param { ident, .. }) = bodies.next() else {
        if let Some(max) = &member.max_upload {
            errors.at(max.span, "`max_upload` bounds a `#[body]` parameter; add one, as in `#[body] file: Upload`");
        }
        return;
    };
    for other in bodies {
        errors.on(
            &other.ident,
            format!("a call has one body, and `{ident}` takes it; send each file in a call of its own"),
        );
    }
    if member.kind != Kind::Procedure {
        errors.on(
            ident,
            format!("only a `#[procedure]` can have a `#[body]` parameter, and this is `#[{}]`", member.kind),
        );
    }
    let Some(route) = &member.route else { return };
    if matches!(route.verb, "GET" | "HEAD") {
        errors.at(route.span, format!("a {} request has no body for `{ident}`; use POST or PUT", route.verb));
    }
    for segment in &route.segments {
        if let Segment::Param(name) | Segment::Rest(name) = segment
            && signature.position(name).is_some_and(|index| signature.params[index].layout == Layout::Body)
        {
            errors.at(route.span, format!("`{ident}` is the body, so the path cannot fill it; rename `{{{name}}}`"));
        }
    }
}

fn matched_params(rules: &[Rule], signature: &Signature, errors: &mut Errors) {
    for rule in rules {
        match &rule.kind {
            RuleKind::Matches(other) if signature.position_of(other).is_none() => {
                errors.on(other, format!("there is no parameter `{other}`; {}", advice(&other.to_string(), signature)));
            }
            RuleKind::Inner(rules) | RuleKind::If(_, rules) => matched_params(rules, signature, errors),
            _ => {}
        }
    }
}

fn limit_arguments(unit: &Unit, member: &Member, signature: &Signature, errors: &mut Errors) {
    let mut require = |ident: &Ident, is_key: bool| {
        let name = ident.unraw().to_string();
        if signature.extractor(ident).is_some() {
            let advice = format!("name an argument, or count by it with `key = with(function({ident}))`");
            return errors.on(ident, format!("`{name}` is extracted, not sent by the caller; {advice}"));
        }
        if let Some(position) = signature.position_of(ident) {
            // An implementation knows only the names in Rust, and its guards must be able to find this key.
            let own = &signature.params[position].ident;
            let is_own = own.unraw().to_string().trim_start_matches('_') == name.trim_start_matches('_');
            if is_key && !is_own && matches!(unit.form, Form::Contract { .. }) {
                errors.on(ident, format!("a contract's limits name parameters as Rust does; write `{own}`"));
            }
            return;
        }
        let advice = match signature.opaque() {
            Some(holder) if is_key => format!("for a field of `{0}`, write `arg({0}.{ident})`", holder.ident),
            _ => advice(&name, signature),
        };
        errors.on(ident, format!("`{}` has no parameter `{name}`; {advice}", member.method));
    };
    for policy in unit.limits_of(member).filter_map(Limit::declared) {
        policy.arg_keys().for_each(|key| require(&key.place.param, true));
        if let Some(Cost::Closure { params, .. }) = &policy.cost {
            params.iter().for_each(|param| require(param, false));
        }
    }
}

/// Checks the parameters that guards and the functions of limits name.
fn lent_params(unit: &Unit, member: &Member, signature: &Signature, errors: &mut Errors) {
    for place in unit.guards_of(member).chain(unit.functions_of(member)).flat_map(Function::params) {
        let (ident, method) = (&place.param, &member.method);
        if signature.position_of(ident).is_some() || signature.extractor(ident).is_some() {
            continue;
        }
        let name = ident.unraw().to_string();
        let is_of_unit = unit.common.guards.iter().flat_map(Function::params).any(|it| std::ptr::eq(it, place));
        let extracted = signature.extractors.iter().filter_map(|it| Some(it.binding.as_ref()?.param.to_string()));
        let extracted: Vec<_> = extracted.collect();
        let advice = if is_of_unit {
            format!("the unit's guard covers every member, so give `{method}` one, or move it to another unit")
        } else if matches!(name.as_str(), "cx" | "self") {
            "the function gets `&Context` first without naming it, so remove this".to_owned()
        } else if let Some(nearest) = nearest(&name, extracted.iter().map(String::as_str)) {
            format!("did you mean `{nearest}`?")
        } else if let Some(holder) = signature.opaque() {
            format!("for a field of `{0}`, write `{0}.{ident}`", holder.ident)
        } else {
            advice(&name, signature)
        };
        errors.on(ident, format!("`{method}` has no parameter `{name}`; {advice}"));
    }
}

fn path_params(route: &Route, member: &Member, signature: &Signature, errors: &mut Errors) {
    let mut seen = Vec::new();
    for segment in &route.segments {
        let (Segment::Param(name) | Segment::Rest(name)) = segment else { continue };
        if seen.contains(&name) {
            errors.at(route.span, format!("this path has `{{{name}}}` twice; rename one"));
        } else if signature.position(name).is_none() && signature.opaque().is_none() {
            let message = format!("`{}` has no parameter `{name}` for this path to fill", member.method);
            errors.at(route.span, format!("{message}; {}", advice(name, signature)));
        }
        seen.push(name);
    }
}

/// What to write in the place of `name`, which is not a parameter.
fn advice(name: &str, signature: &Signature) -> String {
    let names: Vec<_> = signature.params.iter().map(|param| param.ident.unraw().to_string()).collect();
    match names.as_slice() {
        [] => format!("add one, as in `{name}: String`"),
        names => suggest(name, &names.iter().map(String::as_str).collect::<Vec<_>>(), '`'),
    }
}
