//! Rate limits, from a call to a store.
#![allow(missing_docs, clippy::all)]

use super::{Context, Descriptor, UnitDescriptor};
use crate::{Clock, Eager, Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Policy;
#[derive(Debug, Default)]
pub struct ArgValues;
#[derive(Clone, Debug)]
pub struct Limiter;
#[derive(Default)]
pub(crate) struct Settings;
#[derive(Default)]
pub(crate) struct Ledger;
#[derive(Default)]
pub(crate) struct Report;
pub(crate) struct Plan;
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Caller,
    Session,
    Args,
}

impl ArgValues {
    pub const fn new() -> Self {
        Self
    }
}

impl Settings {
    pub(crate) fn build(
        self,
        _: &Clock,
        members: &[(&'static UnitDescriptor, &'static Descriptor)],
    ) -> Result<(Limiter, Vec<Plan>), Vec<String>> {
        Ok((Limiter, members.iter().map(|_| Plan).collect()))
    }
}

impl Limiter {
    pub(crate) fn not_found(&self) -> &Plan {
        &Plan
    }
    pub(crate) fn connect(&self) -> &Plan {
        &Plan
    }
    pub(crate) fn write_headers(&self, _: &Report, _: &mut http::HeaderMap) {}
}

impl Plan {
    pub(crate) fn has(&self, _: Stage) -> bool {
        false
    }
    pub(crate) fn charge<'a>(&'a self, _: Stage, _: &'a Context, _: &'a ArgValues) -> Eager<'a, Result<()>> {
        Eager::now(Ok(()))
    }
    pub(crate) fn settle(&self, _: &Context, _: Result<(), &Error>) {}
}
