//! Runs a member's extractors and guards, and calls the functions that are lent its parameters.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{ext::IdentExt, spanned::Spanned};

use super::{args, policy};
use crate::model::{Function, Input, Member, Place, Signature, Unit};

/// The steps between validation and the limits that read arguments. A member that has none of them gets no code.
pub(super) fn run(unit: &Unit, member: &Member, signature: &Signature) -> Option<TokenStream> {
    let has_functions = unit.functions_of(member).any(Function::takes_params);
    if !has_functions && !is_guarded(unit, member, signature) {
        return None;
    }
    let extractors = signature.extractors.iter().enumerate().map(|(index, extractor)| {
        let (ty, span) = (&extractor.ty, extractor.ty.span());
        let local = args::extracted(index, span);
        code_at!(span => let #local = __wrpc::extract(::core::marker::PhantomData::<#ty>, __call.context()).await?;)
    });
    let guards = unit.guards_of(member).filter_map(|guard| {
        let output = call(guard, signature)?;
        Some(code_at!(guard.callee.span() => __wrpc::guard(#output).await?;))
    });
    Some(code_at!(signature.span => __call.wait_for_guards().await?; #(#extractors)* #(#guards)*))
}

/// The descriptor's list of the arguments that guards name, under each name that a limit's key may use for them.
pub(super) fn describe(unit: &Unit, member: &Member, signature: &Signature) -> Option<TokenStream> {
    let paths = unit.guards_of(member).flat_map(Function::params).filter_map(|Place { param, fields }| {
        let param = &signature.params[signature.position_of(param).filter(|_| signature.extractor(param).is_none())?];
        let fields = policy::label(quote::quote!(#(.#fields)*));
        Some([format!("{}{fields}", param.ident.unraw()), format!("{}{fields}", param.name)])
    });
    let mut paths: Vec<_> = paths.flatten().collect();
    paths.dedup();
    is_guarded(unit, member, signature).then(|| code!(.with_guarded(&[#(#paths),*])))
}

/// For each guard, an expression that stands for its error's type. The guard is lent values of the types that the
/// handler lends it, since it may be generic.
pub(super) fn error_types(unit: &Unit, member: &Member, signature: &Signature) -> Vec<TokenStream> {
    let types = signature.params.iter().map(|param| args::decoded_type(param, member.blocking));
    let extracted = signature.extractors.iter().enumerate();
    let extracted = extracted.map(|(index, it)| (args::extracted(index, it.ty.span()), it.ty.to_token_stream()));
    let (locals, types): (Vec<_>, Vec<_>) = args::locals(signature).into_iter().zip(types).chain(extracted).unzip();
    let error_type = |guard: &Function| {
        let output = call_with(guard, &code!(__wrpc::schema::absent_context()), |place| args::lend(signature, place))?;
        Some(code_at!(guard.callee.span() => __wrpc::schema::returned(|| {
            #(let #locals: #types = __wrpc::schema::absent();)*
            __wrpc::schema::guard_error(#output)
        })))
    };
    unit.guards_of(member).filter_map(error_type).collect()
}

fn is_guarded(unit: &Unit, member: &Member, signature: &Signature) -> bool {
    !signature.extractors.is_empty() || unit.guards_of(member).next().is_some()
}

/// Calls `function` within a handler. `None` if it names a parameter that the member lacks.
pub(super) fn call(function: &Function, signature: &Signature) -> Option<TokenStream> {
    let span = function.callee.span();
    call_with(function, &code_at!(span => __call.context()), |place| args::lend(signature, place))
}

/// Calls `function` with `context`, and with what `lend` gives for each parameter that it names.
pub(super) fn call_with(
    Function { callee, inputs }: &Function,
    context: &TokenStream,
    lend: impl Fn(&Place) -> Option<TokenStream>,
) -> Option<TokenStream> {
    let input = |input: &Input| match input {
        Input::Param(place) => lend(place),
        Input::Constant(constant) => Some(constant.to_token_stream()),
    };
    let inputs = inputs.iter().map(input).collect::<Option<Vec<_>>>()?;
    Some(match callee {
        syn::Expr::Closure(_) => code_at!(callee.span() => __wrpc::apply(#context, #callee)),
        _ => code_at!(callee.span() => #callee(#context #(, #inputs)*)),
    })
}
