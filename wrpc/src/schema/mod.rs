//! TypeScript types and an OpenAPI document, from the units that have `#[unit(schema)]`.
//!
//! ```
//! use wrpc::{schema::Api, unit};
//!
//! struct Greeter;
//!
//! #[unit(schema)]
//! impl Greeter {
//!     #[procedure(http = "GET /hello/{name}")]
//!     fn hello(&self, name: &str) -> String {
//!         format!("Hello, {name}")
//!     }
//! }
//!
//! let api = Api::new("Greetings", "1.0.0").unit::<Greeter>();
//! assert!(api.typescript().contains(r#""greeter/hello": {"#));
//! assert!(api.openapi().contains(r#""/hello/{name}": {"#));
//! ```
//!
//! The types of arguments, results and events implement [`schemars::JsonSchema`].

pub(crate) mod arguments;
mod blob;
mod catalog;
pub(crate) mod declared;
#[cfg(feature = "http")]
mod docs;
pub(crate) mod encoding;
pub(crate) mod errors;
mod json;
mod names;
mod openapi;
mod references;
pub(crate) mod rules;
pub(crate) mod transfers;
mod typescript;

use std::collections::BTreeMap;

use self::{catalog::Catalog, declared::Declared};
use crate::{Router, Unit, descriptor::UnitDescriptor, limit::Headers};

/// A unit that has `#[unit(schema)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no schema",
    label = "this is not a unit with the option `schema`",
    note = "put `#[unit(schema)]` on its impl block"
)]
pub trait Describe: Unit {
    #[doc(hidden)]
    fn describe(declared: &mut Declared);
}

/// The units that a document describes. They are those of a router, or are named by type.
///
/// The same units give the same text, in whatever order they are added.
#[derive(Clone, Debug)]
#[must_use]
pub struct Api {
    title: String,
    version: String,
    description: String,
    servers: Vec<String>,
    headers: Headers,
    token_header: Option<String>,
    cookie_name: String,
    units: BTreeMap<&'static str, &'static UnitDescriptor>,
}

impl Api {
    /// An API with no units yet. The title and the version are those of the OpenAPI document.
    pub fn new(title: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            version: version.into(),
            description: String::new(),
            servers: Vec::new(),
            headers: Headers::default(),
            token_header: None,
            cookie_name: "token".into(),
            units: BTreeMap::new(),
        }
    }

    /// Adds each of the router's units that has `#[unit(schema)]`.
    ///
    /// # Panics
    ///
    /// If one has the name of a unit that was added before.
    #[track_caller]
    pub fn units_of(mut self, router: &Router) -> Self {
        for unit in router.units().iter().filter(|unit| unit.schema().is_some()) {
            self.add(unit);
        }
        self
    }

    /// Adds a unit by its type, so that neither it nor a router has to be constructed.
    ///
    /// # Panics
    ///
    /// If it has the name of one that was added before.
    #[track_caller]
    pub fn unit<U: Describe>(mut self) -> Self {
        self.add(U::DESCRIPTOR);
        self
    }

    /// Sets the introduction of the OpenAPI document, in Markdown.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = text.into();
        self
    }

    /// Adds a URL where the API is served, with its base path. Without one, the document says `/api`.
    pub fn server(mut self, url: impl Into<String>) -> Self {
        self.servers.push(url.into());
        self
    }

    /// Names the rate limit headers, if the limiter does not send the default ones.
    pub fn limit_headers(mut self, headers: impl Into<Headers>) -> Self {
        self.headers = headers.into();
        self
    }

    /// Names the header that the router also takes tokens from, if it has a `token_header`.
    pub fn token_header(mut self, name: impl Into<String>) -> Self {
        self.token_header = Some(name.into());
        self
    }

    /// Names the session's cookie, if the router has a `session_cookie`.
    pub fn cookie_name(mut self, name: impl Into<String>) -> Self {
        self.cookie_name = name.into();
        self
    }

    /// A TypeScript module that imports nothing, and exports the browser client's type argument as `Api`.
    pub fn typescript(&self) -> String {
        typescript::module(&self.catalog())
    }

    /// An OpenAPI 3.1 document of the declared REST routes, as JSON.
    ///
    /// # Panics
    ///
    /// If two routes clash, which no router accepts either.
    pub fn openapi(&self) -> String {
        let mut document = openapi::document(self, &self.catalog());
        // Any crate in a build can turn on serde_json's `preserve_order`, and that must not change the text.
        document.sort_all_objects();
        format!("{document:#}\n")
    }

    #[track_caller]
    fn add(&mut self, unit: &'static UnitDescriptor) {
        if let Some(earlier) = self.units.insert(unit.key(), unit) {
            panic!("the unit `{}` is added twice ({} and {})", unit.key(), earlier.location(), unit.location());
        }
    }

    fn catalog(&self) -> Catalog {
        let mut declared = Declared::new();
        self.units.values().filter_map(|unit| unit.schema()).for_each(|describe| describe(&mut declared));
        Catalog::new(self.units.values().copied(), declared)
    }
}
