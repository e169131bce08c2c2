//! `#[garde(..)]` on a parameter.
//!
//! garde's derive names `::garde`, which a user of wrpc need not depend on, so its attribute is read here and turned
//! into calls of the same rule functions.

use proc_macro2::{Ident, TokenStream};
use syn::Expr;

use super::options::{Entry, Options, Usage};
use crate::{
    errors::Errors,
    model::{Bounds, Rule, RuleKind},
    tokens::bare_expr,
};

const RULES: &[Usage] = &[
    "length(min = 1, max = 80)",
    "range(min = 1, max = 100)",
    "required",
    "ascii",
    "alphanumeric",
    "email",
    "url",
    "ip",
    "ipv4",
    "ipv6",
    "credit_card",
    "phone_number",
    r#"contains("@")"#,
    r#"prefix("usr_")"#,
    r#"suffix(".png")"#,
    r#"pattern("^[a-z]+$")"#,
    "matches(password)",
    "custom(is_free)",
    "inner(length(min = 1))",
    "if(cond = *strict, ascii)",
    "dive",
    "skip",
];

const BOUNDS: &[Usage] = &["min = 1", "max = 100", "equal = 6"];
const LENGTH_MODES: &[Usage] = &["simple", "bytes", "chars", "graphemes", "utf16"];

/// The rules of one attribute, and whether it says `skip`.
pub(super) fn rules(tokens: TokenStream, errors: &mut Errors) -> (Vec<Rule>, bool) {
    let mut options = Options::parse(tokens, "`garde`", RULES, errors);
    let skip = options.flag("skip", errors);
    (each(options, errors), skip)
}

fn each(options: Options, errors: &mut Errors) -> Vec<Rule> {
    let read = |entry: Entry| {
        let kind = rule(&entry, errors);
        Some(Rule { span: entry.span(), kind: errors.keep(kind)? })
    };
    options.rest().filter_map(read).collect()
}

fn rule(entry: &Entry, errors: &mut Errors) -> syn::Result<RuleKind> {
    let argument = || syn::parse2::<Expr>(entry.list()?).map_err(|_| entry.wrong("takes one value"));
    Ok(match entry.name() {
        "length" => {
            let mut options = Options::parse(entry.list()?, "`length`", &[BOUNDS, LENGTH_MODES].concat(), errors);
            let bounds = bounds(entry, &mut options, errors)?;
            let mut modes = options.rest();
            let mode = modes.next().map_or_else(|| Ident::new("simple", entry.span()), |mode| mode.key);
            if let Some(second) = modes.next() {
                errors.at(second.span(), format!("this length is already counted in `{mode}`; keep one of the two"));
            }
            RuleKind::Length { mode, bounds }
        }
        "range" => {
            let mut options = Options::parse(entry.list()?, "`range`", BOUNDS, errors);
            RuleKind::Range(bounds(entry, &mut options, errors)?)
        }
        "contains" | "prefix" | "suffix" => RuleKind::Text(entry.key.clone(), argument()?),
        "pattern" => pattern(&argument()?)?,
        "matches" => RuleKind::Matches(syn::parse2(entry.list()?).map_err(|_| entry.wrong("takes a parameter"))?),
        "custom" => RuleKind::Custom(argument()?),
        "inner" => RuleKind::Inner(each(Options::parse(entry.list()?, "`garde`", RULES, errors), errors)),
        "if" => {
            let mut options = Options::parse(entry.list()?, "`garde`", &[RULES, &["cond = *strict"]].concat(), errors);
            let condition = options.take("cond", errors).ok_or_else(|| entry.wrong("needs a condition"))?;
            RuleKind::If(condition.expr()?.clone(), each(options, errors))
        }
        "dive" if entry.is_flag() => RuleKind::Dive(None),
        "dive" => RuleKind::Dive(Some(argument()?)),
        "skip" => return Err(syn::Error::new(entry.span(), "`skip` is for a whole parameter: `#[garde(skip)]`")),
        name => {
            entry.flag()?;
            match name {
                "ip" => RuleKind::Ip("Any"),
                "ipv4" => RuleKind::Ip("V4"),
                "ipv6" => RuleKind::Ip("V6"),
                _ => RuleKind::Plain(entry.key.clone()),
            }
        }
    })
}

fn bounds(rule: &Entry, options: &mut Options, errors: &mut Errors) -> syn::Result<Bounds> {
    let names = ["min", "max", "equal"];
    if names.iter().all(|name| options.lacks(name)) {
        return Err(rule.wrong("needs `min`, `max` or `equal`"));
    }
    match names.map(|name| options.read(name, errors, |entry| entry.expr().cloned().map(Box::new))) {
        [min, max, None] => Ok(Bounds { min, max }),
        [None, None, equal] => Ok(Bounds { min: equal.clone(), max: equal }),
        [.., Some(equal)] => Err(syn::Error::new_spanned(equal, "give either `equal`, or `min` and `max`")),
    }
}

fn pattern(expr: &Expr) -> syn::Result<RuleKind> {
    let Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) = bare_expr(expr) else {
        return Ok(RuleKind::Matcher(expr.clone()));
    };
    match regex::Regex::new(&text.value()) {
        Ok(_) => Ok(RuleKind::Regex(text.clone())),
        Err(error) => Err(syn::Error::new(text.span(), error)),
    }
}
