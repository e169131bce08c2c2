//! The options that only `#[consumer]` takes.

use proc_macro2::Ident;

use super::options::{Entry, Options, Usage, name_of};
use crate::{errors::Errors, model::Consumer};

pub(super) const QUEUE: Usage = r#"queue = "welcome-mail""#;

/// Takes out the options of other members that need a caller.
pub(super) fn refuse_access(options: &mut Options, known: &mut Vec<Usage>, errors: &mut Errors) {
    for name in ["access", "role"] {
        known.retain(|usage| name_of(usage) != name);
        for entry in options.take_all(name) {
            errors.at(entry.span(), format!("peers cannot call a consumer, so it has no `{name}`; remove it"));
        }
    }
}

pub(super) fn consumer(options: &mut Options, method: &Ident, errors: &mut Errors) -> Option<Consumer> {
    if options.lacks("queue") {
        errors.on(method, format!("this consumer must name its queue, as in `#[consumer({QUEUE})]`"));
    }
    let queue = options.read("queue", errors, Entry::text);
    let numbers = ["concurrency", "prefetch", "attempts"]
        .map(|name| options.read(name, errors, Entry::positive_number).map(|number| (name, number)));
    let waits = ["backoff", "max_backoff"]
        .map(|name| options.read(name, errors, |entry| Ok((name, entry.duration()?, entry.span()))));
    let (numbers, waits) = (numbers.into_iter().flatten().collect(), waits.into_iter().flatten().collect());
    Some(Consumer { queue: queue?, numbers, waits })
}
