//! The grammar that all attributes share: `flag`, `key = value` and `key(..)`, separated by commas.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::{
    Expr, Lit, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
    spanned::Spanned as _,
};

use crate::{
    errors::{Errors, nearest, suggest},
    model::{Number, Spanned},
    tokens::bare_expr,
};

/// An option that an attribute knows, written as an example of its use: `limit = 5`. Errors quote it.
pub(super) type Usage = &'static str;

pub(super) struct Options {
    entries: Vec<Entry>,
    /// Whether reading stopped at a syntax error, so that an option which seems absent may not be.
    cut_short: bool,
}

pub(super) struct Entry {
    pub(super) key: Ident,
    name: String,
    usage: Usage,
    value: Value,
}

enum Value {
    Flag,
    Assigned(Box<Expr>),
    List(TokenStream),
    /// The key was misspelled. It counts as given, so that it is not reported again as missing.
    Reported,
}

impl Options {
    /// Reads options of any name.
    pub(super) fn free(tokens: TokenStream, usage: Usage, errors: &mut Errors) -> Self {
        let mut entries = Vec::new();
        let read = |input: ParseStream<'_>| {
            while !input.is_empty() {
                entries.push(Entry::parse(input, usage)?);
                if !input.is_empty() && input.parse::<Token![,]>().is_err() {
                    return Err(input.error("expected a comma between options"));
                }
            }
            Ok(())
        };
        let cut_short = errors.keep(read.parse2(tokens)).is_none();
        Self { entries, cut_short }
    }

    /// Reads the options of `owner`, and reports those that are not `known`.
    pub(super) fn parse(tokens: TokenStream, owner: &str, known: &[Usage], errors: &mut Errors) -> Self {
        Self::free(tokens, known[0], errors).restrict(owner, known, errors)
    }

    /// Reports the options that are not `known`.
    pub(super) fn restrict(mut self, owner: &str, known: &[Usage], errors: &mut Errors) -> Self {
        let names: Vec<_> = known.iter().map(|usage| name_of(usage)).collect();
        for entry in &mut self.entries {
            if let Some(index) = names.iter().position(|name| *name == entry.name) {
                entry.usage = known[index];
                continue;
            }
            let advice = suggest(&entry.name, &names, '`');
            errors.on(&entry.key, format!("{owner} has no option `{}`; {advice}", entry.name));
            entry.name = nearest(&entry.name, names.iter().copied()).unwrap_or_default().to_owned();
            entry.value = Value::Reported;
        }
        self
    }

    /// Takes an option that may be given once.
    pub(super) fn take(&mut self, name: &str, errors: &mut Errors) -> Option<Entry> {
        let mut given = self.take_all(name).into_iter();
        let first = given.next();
        for again in given {
            errors.on(&again.key, format!("`{name}` is given twice; keep one"));
        }
        first
    }

    /// Takes an option that may be given once, and reads its value.
    pub(super) fn read<T>(
        &mut self,
        name: &str,
        errors: &mut Errors,
        read: impl FnOnce(&Entry) -> syn::Result<T>,
    ) -> Option<T> {
        let entry = self.take(name, errors)?;
        errors.keep(read(&entry))
    }

    pub(super) fn flag(&mut self, name: &str, errors: &mut Errors) -> bool {
        self.read(name, errors, Entry::flag).is_some()
    }

    /// Takes an option that may be repeated.
    pub(super) fn take_all(&mut self, name: &str) -> Vec<Entry> {
        let is_wanted = |entry: &mut Entry| entry.name == name && !matches!(entry.value, Value::Reported);
        self.entries.extract_if(.., is_wanted).collect()
    }

    /// The key of an option that has not been taken yet.
    pub(super) fn key(&self, name: &str) -> Option<Ident> {
        self.entries.iter().find(|entry| entry.name == name).map(|entry| entry.key.clone())
    }

    /// Whether an option that has not been taken is certainly absent.
    pub(super) fn lacks(&self, name: &str) -> bool {
        !self.cut_short && self.key(name).is_none()
    }

    /// The options that have not been taken, in order.
    pub(super) fn rest(self) -> impl Iterator<Item = Entry> {
        self.entries.into_iter().filter(|entry| !matches!(entry.value, Value::Reported))
    }
}

pub(super) fn name_of(usage: Usage) -> &'static str {
    usage.split([' ', '(']).next().unwrap_or(usage)
}

impl Entry {
    fn parse(input: ParseStream<'_>, usage: Usage) -> syn::Result<Self> {
        if !input.peek(Ident::peek_any) {
            return Err(input.error(format!("expected an option, such as `{usage}`")));
        }
        let key = Ident::parse_any(input)?;
        let name = key.unraw().to_string();
        let value = if input.parse::<Option<Token![=]>>()?.is_some() {
            if input.is_empty() || input.peek(Token![,]) {
                return Err(syn::Error::new(key.span(), format!("`{name} =` needs a value")));
            }
            Value::Assigned(input.parse()?)
        } else if input.peek(syn::token::Paren) {
            let inner;
            syn::parenthesized!(inner in input);
            Value::List(inner.parse()?)
        } else if input.peek(Token![:]) {
            return Err(input.error(format!("options are written with `=`: `{name} = ..`")));
        } else {
            Value::Flag
        };
        Ok(Self { key, name, usage, value })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_flag(&self) -> bool {
        matches!(self.value, Value::Flag)
    }

    pub(super) fn flag(&self) -> syn::Result<()> {
        if self.is_flag() { Ok(()) } else { Err(self.error(format!("`{}` takes no value; write it alone", self.name))) }
    }

    pub(super) fn expr(&self) -> syn::Result<&Expr> {
        match &self.value {
            Value::Assigned(expr) => Ok(bare_expr(expr)),
            _ => Err(self.wrong("takes a value after `=`")),
        }
    }

    pub(super) fn list(&self) -> syn::Result<TokenStream> {
        match &self.value {
            Value::List(tokens) => Ok(tokens.clone()),
            _ => Err(self.wrong("takes parentheses")),
        }
    }

    pub(super) fn text(&self) -> syn::Result<Spanned<String>> {
        text_of(self.expr()?).ok_or_else(|| self.wrong("takes a string"))
    }

    /// One of a few words, as what `choices` pairs it with.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> syn::Result<T> {
        let text = self.text()?;
        choices.iter().find(|(word, _)| *word == text.value).map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            let advice = suggest(&text.value, &words, '"');
            syn::Error::new(text.span, format!("`{}` cannot be {:?}; {advice}", self.name, text.value))
        })
    }

    /// A path or a closure.
    pub(super) fn function(&self) -> syn::Result<Expr> {
        match self.expr()? {
            function @ (Expr::Path(_) | Expr::Closure(_)) => Ok(function.clone()),
            _ => Err(self.wrong("takes the name of a function")),
        }
    }

    pub(super) fn literal_number(&self) -> syn::Result<u32> {
        self.number()?
            .literal
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| self.wrong("takes a whole number"))
    }

    pub(super) fn number(&self) -> syn::Result<Number> {
        self.number_up_to(u32::MAX.into())
    }

    /// A limit or a cost: a positive number, or a size such as `"10GB"`.
    pub(super) fn amount(&self) -> syn::Result<Number> {
        const MAX: u64 = 9_000_000_000_000_000;
        let expr = self.expr()?;
        let number = match text_of(expr) {
            Some(text) if text.value.ends_with(['B', 'b']) => {
                Number { expr: expr.clone(), literal: Some(self.size()?.value) }
            }
            _ => self.number_up_to(MAX)?,
        };
        match number.literal {
            Some(0) => Err(self.wrong("must be at least 1")),
            Some(size) if size > MAX => Err(self.wrong("must be at most 9PB")),
            _ => Ok(number),
        }
    }

    fn number_up_to(&self, max: u64) -> syn::Result<Number> {
        let expr = self.expr()?;
        let literal = match expr {
            Expr::Lit(syn::ExprLit { lit: Lit::Int(int), .. }) if matches!(int.suffix(), "" | "u32" | "u64") => {
                let number = int.base10_parse().ok().filter(|number| *number <= max);
                Some(number.ok_or_else(|| self.wrong(&format!("takes a number from 0 to {max}")))?)
            }
            Expr::Lit(_) | Expr::Closure(_) | Expr::Array(_) => return Err(self.wrong("takes a whole number")),
            Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), .. }) => {
                return Err(self.wrong("takes a number with no sign"));
            }
            _ => None,
        };
        Ok(Number { expr: expr.clone(), literal })
    }

    pub(super) fn positive_number(&self) -> syn::Result<Number> {
        let number = self.number()?;
        if number.literal == Some(0) { Err(self.wrong("must be at least 1")) } else { Ok(number) }
    }

    pub(super) fn duration(&self) -> syn::Result<Duration> {
        let text = text_of(self.expr()?).ok_or_else(|| self.wrong("takes a duration in quotes, with its unit"))?;
        let (name, written) = (&self.name, text.value.trim());
        let message = match humantime::parse_duration(written) {
            Ok(Duration::ZERO) => return Err(self.wrong("must be longer than zero")),
            Ok(_) if written.contains('M') => "`M` could be minutes or months; write `m` or `months`".to_owned(),
            Ok(duration) => return Ok(duration),
            Err(_) if written.parse::<f64>().is_ok() => {
                format!("`{name}` has no unit; write \"{written}s\" for seconds, or use `ms`, `m`, `h` or `d`")
            }
            Err(_) => format!(r#"{written:?} is not a duration; write one like "500ms", "60s", "1.5h" or "2 days""#),
        };
        Err(syn::Error::new(text.span, message))
    }

    pub(super) fn size(&self) -> syn::Result<Spanned<u64>> {
        let text = text_of(self.expr()?).ok_or_else(|| self.wrong("takes a size in quotes, with its unit"))?;
        match text.value.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() == 0 => Err(self.wrong("must be larger than zero")),
            Ok(size) if text.value.contains(char::is_alphabetic) => {
                Ok(Spanned { value: size.as_u64(), span: text.span })
            }
            _ => {
                let message =
                    format!(r#"{:?} is not a size; write one like "500B", "64KiB", "20MB" or "1GiB""#, text.value);
                Err(syn::Error::new(text.span, message))
            }
        }
    }

    /// An error at the value, which shows how the option is used.
    pub(super) fn wrong(&self, problem: &str) -> syn::Error {
        self.error(format!("`{}` {problem}, as in `{}`", self.name, self.usage))
    }

    fn error(&self, message: String) -> syn::Error {
        match &self.value {
            Value::Assigned(value) => syn::Error::new_spanned(value, message),
            _ => syn::Error::new(self.span(), message),
        }
    }

    pub(super) fn span(&self) -> Span {
        self.key.span()
    }
}

pub(super) fn text_of(expr: &Expr) -> Option<Spanned<String>> {
    match bare_expr(expr) {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(Spanned { value: text.value(), span: text.span() }),
        _ => None,
    }
}

/// A value with the span of the first of `tokens`.
pub(super) fn spanned<T>(value: T, tokens: &impl ToTokens) -> Spanned<T> {
    Spanned { value, span: tokens.span() }
}
