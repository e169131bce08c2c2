//! The function that takes one call from its raw arguments to its answer.

use proc_macro2::{Ident, Span, TokenStream};
use quote::format_ident;
use syn::{ext::IdentExt, spanned::Spanned};

use super::{args, covering, policy, validation};
use crate::model::{Kind, Member, Signature, Unit};

pub(super) fn name(member: &Member) -> Ident {
    format_ident!("__wrpc_{}", member.method.unraw(), span = Span::mixed_site())
}

pub(super) fn handler(unit: &Unit, member: &Member, signature: &Signature) -> TokenStream {
    let (cfgs, name) = (&member.cfgs, name(member));
    let deprecated = member.deprecated.then(|| code!(#[allow(deprecated)]));
    let decode = args::decode(signature, member.blocking);
    let validate = validation::validate(signature);
    let arg_values = policy::arg_values(unit, member, signature);
    let (run, answer) = (run(member, signature), answer(member.kind, signature));
    // At the method's name, which is where a future that is not `Send` is then reported.
    let future = code_at! { member.method.span() =>
        __wrpc::Box::pin(async move {
            #decode
            #validate
            let __values = #arg_values;
            let __admitted = __call.admit(__values).await?;
            let __value = #run;
            #answer
        })
    };
    code! {
        #cfgs
        #deprecated
        #[doc(hidden)]
        fn #name<'__call>(
            __unit: &'__call __wrpc::Arc<Self>,
            __call: __wrpc::Call<'__call>,
        ) -> __wrpc::Handling<'__call> {
            #future
        }
    }
}

/// Calls the method, and waits for it.
fn run(member: &Member, signature: &Signature) -> TokenStream {
    let (method, span) = (&member.method, member.method.span());
    let call = |unit: TokenStream, context: TokenStream| {
        let mut inputs: Vec<_> = (0..signature.params.len()).map(|index| args::pass(signature, index)).collect();
        if let Some(position) = signature.context {
            inputs.insert(position, context);
        }
        code_at!(span => Self::#method(#unit, #(#inputs),*))
    };
    if member.blocking {
        let call = call(code!(&__unit), code!(&__cx));
        return code_at! { span => {
            let __unit = ::core::clone::Clone::clone(__unit);
            let __cx = ::core::clone::Clone::clone(__admitted.context());
            __admitted.blocking(move || #call).await?
        }};
    }
    let call = call(code!(__unit), code!(__admitted.context()));
    if signature.is_async { code_at!(span => #call.await) } else { call }
}

/// Turns `__value`, which the method returned, into the answer.
fn answer(kind: Kind, signature: &Signature) -> TokenStream {
    // A bound that fails is reported at the argument that has it: make that the return type.
    let span = signature.output.span();
    let value = covering(&signature.output, code!({ __value }));
    match kind {
        Kind::Procedure => code_at!(span => __wrpc::returned(&__value).kind().reply(__admitted, #value)),
        Kind::Event => code_at!(span => __wrpc::Empty.reply(__admitted, #value)),
        Kind::Subscription => code_at! { span =>
            let __value = __wrpc::given(&__value).kind().value(#value)?;
            let mut __stream = ::core::pin::pin!(__wrpc::stream(#value));
            let mut __feed = __admitted.open().await?;
            while let ::core::option::Option::Some(__value) = __feed.next(__stream.as_mut()).await {
                let __value = __wrpc::given(&__value).kind().value(#value)?;
                __wrpc::send(&mut __feed, #value)?;
            }
            __feed.done()
        },
    }
}
