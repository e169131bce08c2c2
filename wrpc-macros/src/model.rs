//! What a unit declares. Each part keeps the span that its mistakes are reported at.

use std::{fmt, time::Duration};

use proc_macro2::{Ident, Span, TokenStream};
use syn::{Attribute, Expr, Generics, Path, Type, Visibility, ext::IdentExt};

use crate::tokens::wrapped_in;

pub(crate) struct Unit {
    /// The path of the `wrpc` crate.
    pub(crate) wrpc: Path,
    pub(crate) form: Form,
    /// The unit's type, or the name of a contract's trait.
    pub(crate) ty: Type,
    pub(crate) generics: Generics,
    /// The name and version as they go on the wire: `auth.v1`.
    pub(crate) key: String,
    pub(crate) doc: Vec<Expr>,
    pub(crate) common: Common,
    pub(crate) three_part_args: bool,
    /// The name of its typed client, if it has one.
    pub(crate) client: Option<Ident>,
    pub(crate) emits: Vec<Emitted>,
    /// The option `schema`.
    pub(crate) schema: Option<Span>,
    pub(crate) members: Vec<Member>,
}

/// The item that `#[unit]` is on.
pub(crate) enum Form {
    /// A type's own impl block.
    Standalone,
    /// A trait.
    Contract { attrs: Vec<Attribute>, visibility: Visibility },
    /// An impl of the contract at this path.
    Implementation(Path),
}

/// The options that both a unit and its members take.
#[derive(Default)]
pub(crate) struct Common {
    pub(crate) access: Option<Access>,
    pub(crate) role: Option<Spanned<String>>,
    pub(crate) limits: Vec<Limit>,
    pub(crate) concurrency_limits: Vec<Limit>,
    /// `rate_limit(off)`.
    pub(crate) limits_off: Option<Span>,
    /// Whether a limit was left out for a mistake, so that nothing can be said of the rest as a whole.
    pub(crate) limits_incomplete: bool,
    pub(crate) guards: Vec<Function>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) meta: Vec<(String, Meta)>,
}

#[derive(Clone)]
pub(crate) struct Spanned<T> {
    pub(crate) value: T,
    pub(crate) span: Span,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Public,
    Session,
}

pub(crate) enum Meta {
    Value(Expr),
    List(Vec<Meta>),
    Map(Vec<(String, Meta)>),
}

pub(crate) struct Hook {
    pub(crate) phase: Ident,
    pub(crate) function: Expr,
}

/// A function of the context and of what it names: `member_of(org)`, or just `is_staff`.
pub(crate) struct Function {
    pub(crate) callee: Expr,
    pub(crate) inputs: Vec<Input>,
}

pub(crate) enum Input {
    Param(Place),
    Constant(Expr),
}

/// A parameter, or a field of one.
pub(crate) struct Place {
    pub(crate) param: Ident,
    pub(crate) fields: Vec<syn::Member>,
}

/// An event that the unit sends.
pub(crate) struct Emitted {
    pub(crate) constant: Ident,
    pub(crate) name: String,
    pub(crate) docs: Vec<Attribute>,
    pub(crate) data: Type,
    pub(crate) answer: Option<Type>,
    pub(crate) lossy: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Procedure,
    Subscription,
    Event,
    Consumer,
}

pub(crate) struct Member {
    pub(crate) kind: Kind,
    pub(crate) method: Ident,
    pub(crate) name: Spanned<String>,
    pub(crate) doc: Vec<Expr>,
    /// The method's `#[cfg]` attributes, which all that is generated for it repeats.
    pub(crate) cfgs: TokenStream,
    pub(crate) deprecated: bool,
    /// Whether its unit's schema, if there is one, describes it.
    pub(crate) in_schema: bool,
    /// The spans of the method's first attribute and of its body.
    pub(crate) extent: (Span, Span),
    pub(crate) common: Common,
    pub(crate) route: Option<Route>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) queue: Option<Queue>,
    pub(crate) consumer: Option<Consumer>,
    pub(crate) max_open: Option<Number>,
    /// In bytes.
    pub(crate) max_upload: Option<Spanned<u64>>,
    pub(crate) blocking: bool,
    pub(crate) abort_on_cancel: bool,
    /// `None` if the typed client leaves it out.
    pub(crate) client: Option<Returns>,
    /// `None` if the method cannot be called as it is written.
    pub(crate) signature: Option<Signature>,
    /// `None` outside a contract and its implementation.
    pub(crate) declaration: Option<Declaration>,
}

/// The parts of a method that a contract's trait repeats, beside its parameters.
pub(crate) struct Declaration {
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) generics: Generics,
    pub(crate) receiver: TokenStream,
    /// What the method returns, or its future gives.
    pub(crate) output: Option<Type>,
}

/// Where the type that a client decodes is found.
pub(crate) enum Returns {
    /// In what the method returns.
    Value(Type),
    /// In the items of a stream, as they are written.
    Item(Type),
    /// In the items of this stream, which only the compiler knows.
    Stream(Type),
    /// `client(returns = Type)`.
    Declared(Type),
}

pub(crate) struct Signature {
    /// The span of the method's name.
    pub(crate) span: Span,
    pub(crate) is_async: bool,
    /// Where `&Context` stands among all inputs after `self`.
    pub(crate) context: Option<usize>,
    pub(crate) extractors: Vec<Extractor>,
    /// The parameters that the caller sends.
    pub(crate) params: Vec<Param>,
    /// The return type, or the method's name if it has none.
    pub(crate) output: TokenStream,
}

/// An `#[extract]` parameter.
pub(crate) struct Extractor {
    /// Where it stands among all inputs after `self`.
    pub(crate) position: usize,
    /// The name that its pattern binds, and the field that this is, as `db` is the `0` of `State(db)`.
    pub(crate) binding: Option<Place>,
    pub(crate) ty: TokenStream,
}

pub(crate) struct Param {
    pub(crate) ident: Ident,
    /// Its key in the argument object.
    pub(crate) name: String,
    pub(crate) layout: Layout,
    /// The type as written, for spans.
    pub(crate) written: Type,
    pub(crate) passing: Passing,
    /// What is inside its `#[serde(..)]` attributes, less the renaming that `name` holds.
    pub(crate) serde: Vec<syn::Meta>,
    pub(crate) rules: Vec<Rule>,
    /// Whether the rules of the type itself apply, if it has any.
    pub(crate) dive: bool,
    /// `#[schemars(with = "..")]`.
    pub(crate) stand_in: Option<Type>,
    /// `#[schemars(description = "..")]`.
    pub(crate) description: Option<syn::LitStr>,
}

impl Param {
    /// Whether this is an `Option` that has `#[serde(flatten)]`, and is decoded as its type says.
    pub(crate) fn is_flattened_option(&self) -> bool {
        self.layout == Layout::Flattened
            && wrapped_in(&self.written, "Option").is_some()
            && !self.serde.iter().any(names_function)
    }
}

/// Where in the argument object a parameter is found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Field,
    /// `#[serde(flatten)]`.
    Flattened,
    /// `#[args]`.
    Whole,
    /// `#[body]`: it travels beside the arguments.
    Body,
}

/// How a decoded value becomes the parameter.
pub(crate) struct Passing {
    pub(crate) holder: Holder,
    /// The parameter is an `Option` of a reference.
    pub(crate) optional: bool,
}

pub(crate) enum Holder {
    /// Any type that is not a reference: decoded and moved.
    Owned(TokenStream),
    /// `&str`: borrowed from the packet, unless it has escapes.
    Text,
    /// `&[T]`: a `Vec<T>` is lent.
    Slice(TokenStream),
    /// `&T`: a `T` is lent.
    Borrowed(TokenStream),
}

/// One of garde's rules.
pub(crate) struct Rule {
    pub(crate) span: Span,
    pub(crate) kind: RuleKind,
}

pub(crate) enum RuleKind {
    /// A rule with no arguments, by the name of its module in `garde::rules`.
    Plain(Ident),
    /// A variant of `IpKind`.
    Ip(&'static str),
    Length {
        mode: Ident,
        bounds: Bounds,
    },
    Range(Bounds),
    /// `contains`, `prefix` or `suffix`.
    Text(Ident, Expr),
    Regex(syn::LitStr),
    Matcher(Expr),
    Matches(Ident),
    Custom(Expr),
    /// `dive`, and the context that it gives.
    Dive(Option<Expr>),
    Inner(Vec<Rule>),
    If(Expr, Vec<Rule>),
}

pub(crate) struct Bounds {
    pub(crate) min: Option<Box<Expr>>,
    pub(crate) max: Option<Box<Expr>>,
}

pub(crate) struct Route {
    pub(crate) span: Span,
    pub(crate) verb: &'static str,
    pub(crate) segments: Vec<Segment>,
    pub(crate) status: Option<u16>,
    pub(crate) cross_site_session: Option<Span>,
    pub(crate) cross_site_form: Option<Span>,
}

pub(crate) enum Segment {
    Literal(String),
    Param(String),
    /// `{*name}`: the rest of the path.
    Rest(String),
}

pub(crate) struct Queue {
    pub(crate) concurrency: Number,
    pub(crate) size: Option<Number>,
    pub(crate) timeout: Option<Duration>,
}

/// The options that a consumer gives, each by its name.
pub(crate) struct Consumer {
    pub(crate) queue: Spanned<String>,
    pub(crate) numbers: Vec<(&'static str, Number)>,
    pub(crate) waits: Vec<(&'static str, Duration, Span)>,
}

/// A whole number: a literal, or a constant expression whose value only the compiler knows.
pub(crate) struct Number {
    pub(crate) expr: Expr,
    pub(crate) literal: Option<u64>,
}

pub(crate) enum Limit {
    Declared(Box<Policy>),
    /// `policy = CONSTANT`.
    Constant(Expr),
}

pub(crate) struct Policy {
    pub(crate) limit: Number,
    /// A concurrency limit has none.
    pub(crate) window: Option<Duration>,
    pub(crate) wait: Option<Duration>,
    pub(crate) name: Option<Spanned<String>>,
    pub(crate) keys: Vec<Spanned<Key>>,
    /// The setter that selects it.
    pub(crate) algorithm: Option<&'static str>,
    pub(crate) time_zone: Option<String>,
    pub(crate) burst: Option<Number>,
    pub(crate) cost: Option<Cost>,
    pub(crate) limit_with: Option<Function>,
    pub(crate) exempt: Option<Function>,
    pub(crate) count: Option<Count>,
    pub(crate) on_store_error: Option<&'static str>,
    pub(crate) ban: Option<Number>,
    pub(crate) ban_for: Option<Duration>,
    pub(crate) penalty: Option<&'static str>,
    /// Where `ban` or `penalty` is written.
    pub(crate) punishment: Option<Span>,
    pub(crate) shadow: bool,
    pub(crate) trust_key: bool,
}

pub(crate) enum Key {
    /// A variant of `wrpc::limit::KeyBy` that holds nothing.
    Plain(&'static str),
    Header(String),
    With(Function),
    Arg(ArgKey),
}

/// `arg(param.field, with = function)`.
pub(crate) struct ArgKey {
    pub(crate) place: Place,
    pub(crate) with: Option<Expr>,
}

pub(crate) enum Cost {
    Fixed(Number),
    Bytes(Span),
    /// A function that is lent every argument.
    Function(Expr),
    /// A closure that is lent the arguments that it names.
    Closure {
        params: Vec<Ident>,
        closure: syn::ExprClosure,
    },
}

pub(crate) enum Count {
    /// A variant of `wrpc::limit::Count` that holds nothing.
    Plain(&'static str),
    When(Expr),
}

impl Unit {
    /// Whether any peer may use `member`.
    pub(crate) fn is_public(&self, member: &Member) -> bool {
        member.kind != Kind::Consumer && member.common.access.or(self.common.access) == Some(Access::Public)
    }

    /// The rate limits that apply to `member`, and its concurrency limits, each with the unit's before its own.
    pub(crate) fn stacks_of<'a>(&'a self, member: &'a Member) -> [impl Iterator<Item = &'a Limit>; 2] {
        let inherited: &[Limit] = if member.common.limits_off.is_some() { &[] } else { &self.common.limits };
        [
            inherited.iter().chain(&member.common.limits),
            self.common.concurrency_limits.iter().chain(&member.common.concurrency_limits),
        ]
    }

    /// All limits that apply to `member`.
    pub(crate) fn limits_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Limit> {
        self.stacks_of(member).into_iter().flatten()
    }

    /// The unit's guards, then those of `member`.
    pub(crate) fn guards_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Function> {
        self.common.guards.iter().chain(&member.common.guards)
    }

    /// The functions of the limits that apply to `member`.
    pub(crate) fn functions_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Function> {
        self.limits_of(member).filter_map(Limit::declared).flat_map(Policy::functions)
    }

    /// The members whose signatures have no mistake.
    pub(crate) fn callable_members(&self) -> impl Iterator<Item = (&Member, &Signature)> {
        self.members.iter().filter_map(|member| Some((member, member.signature.as_ref()?)))
    }

    /// The contract that this unit implements.
    pub(crate) fn contract(&self) -> Option<&Path> {
        if let Form::Implementation(contract) = &self.form { Some(contract) } else { None }
    }
}

impl Function {
    pub(crate) fn params(&self) -> impl Iterator<Item = &Place> {
        self.inputs.iter().filter_map(|input| if let Input::Param(place) = input { Some(place) } else { None })
    }

    pub(crate) fn takes_params(&self) -> bool {
        self.params().next().is_some()
    }
}

impl Emitted {
    /// The name of the client's method that receives it.
    pub(crate) fn listener(&self) -> Ident {
        let verb = if self.answer.is_some() { "answer" } else { "on" };
        Ident::new(&format!("{verb}_{}", self.constant.to_string().to_lowercase()), self.constant.span())
    }
}

impl Signature {
    /// The position of the parameter that an attribute calls `name`: as it is written, with or without a leading
    /// underscore, or as it goes on the wire.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        let written: Vec<_> = self.params.iter().map(|param| param.ident.unraw().to_string()).collect();
        (written.iter().position(|written| written == name))
            .or_else(|| written.iter().position(|written| written.trim_start_matches('_') == name))
            .or_else(|| self.params.iter().position(|param| param.name == name))
    }

    pub(crate) fn position_of(&self, ident: &Ident) -> Option<usize> {
        self.position(&ident.unraw().to_string())
    }

    /// The index and the binding of the extractor that an attribute calls `ident`. It goes before an argument that only
    /// resembles that name, so that a guard is never given a caller's value in the place of an extracted one.
    pub(crate) fn extractor(&self, ident: &Ident) -> Option<(usize, &Place)> {
        if self.params.iter().any(|param| param.ident == *ident) {
            return None;
        }
        let name = |ident: &Ident| ident.unraw().to_string().trim_start_matches('_').to_owned();
        let mut bindings =
            self.extractors.iter().enumerate().filter_map(|(index, it)| Some((index, it.binding.as_ref()?)));
        bindings.find(|(_, binding)| name(&binding.param) == name(ident))
    }

    /// How many inputs the method has after `self`.
    pub(crate) fn input_count(&self) -> usize {
        self.params.len() + self.extractors.len() + usize::from(self.context.is_some())
    }

    /// The parameter that holds fields which the macro cannot see.
    pub(crate) fn opaque(&self) -> Option<&Param> {
        self.params.iter().find(|param| matches!(param.layout, Layout::Flattened | Layout::Whole))
    }

    /// The `#[body]` parameter.
    pub(crate) fn body(&self) -> Option<&Param> {
        self.params.iter().find(|param| param.layout == Layout::Body)
    }
}

impl Common {
    pub(crate) fn all_limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().chain(&self.concurrency_limits)
    }
}

impl Limit {
    pub(crate) fn declared(&self) -> Option<&Policy> {
        match self {
            Self::Declared(policy) => Some(policy),
            Self::Constant(_) => None,
        }
    }
}

impl Policy {
    /// The key by which a caller can have as many buckets as it likes, by the rule of `Policy::trust_key` in wrpc.
    pub(crate) fn picked_key(&self) -> Option<&Spanned<Key>> {
        let free = self.keys.iter().find(|key| matches!(key.value, Key::Header(_) | Key::Plain("Connection")));
        let has_only_arguments = self.keys.iter().all(|key| match &key.value {
            Key::With(function) => function.takes_params(),
            key => matches!(key, Key::Arg(_)),
        });
        free.or(self.keys.first().filter(|_| has_only_arguments)).filter(|_| !self.trust_key)
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Function> {
        self.exempt.iter().chain(&self.limit_with).chain(self.key_functions())
    }

    pub(crate) fn key_functions(&self) -> impl Iterator<Item = &Function> {
        self.keys.iter().filter_map(|key| if let Key::With(function) = &key.value { Some(function) } else { None })
    }

    pub(crate) fn arg_keys(&self) -> impl Iterator<Item = &ArgKey> {
        self.keys.iter().filter_map(|key| match &key.value {
            Key::Arg(arg) => Some(arg),
            _ => None,
        })
    }
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Procedure, Self::Subscription, Self::Event, Self::Consumer];

    /// The name of its attribute.
    pub(crate) fn attribute(self) -> &'static str {
        match self {
            Self::Procedure => "procedure",
            Self::Subscription => "subscription",
            Self::Event => "event",
            Self::Consumer => "consumer",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.attribute())
    }
}

/// Whether an option of `#[serde(..)]` names a function that makes the value.
pub(crate) fn names_function(option: &syn::Meta) -> bool {
    matches!(option, syn::Meta::NameValue(_))
        && ["default", "with", "deserialize_with"].iter().any(|name| option.path().is_ident(name))
}
