//! The typed handle of a consumer's queue.

use proc_macro2::TokenStream;
use syn::{ext::IdentExt, spanned::Spanned};

use super::{client, ident_at};
use crate::model::{Form, Member, Param, Signature, Unit};

pub(super) fn handle(unit: &Unit, member: &Member, signature: &Signature) -> Option<TokenStream> {
    let queue = &member.consumer.as_ref().filter(|_| matches!(unit.form, Form::Standalone))?.queue.value;
    let (ty, cfgs, (params, _, bounds)) = (&unit.ty, &member.cfgs, unit.generics.split_for_impl());
    let name = ident_at(&format!("{}_queue", member.method.unraw()), member.method.span());
    let doc = format!(
        "The queue `{queue}`. Its `publish` and `publish_after` take the arguments of `{}`.",
        member.method.unraw()
    );
    let (inputs, serializable): (Vec<_>, Vec<_>) = client::sent(signature).map(|param| input(unit, param)).unzip();
    let args = client::arguments(unit, signature);
    let mut borrowing = unit.generics.clone();
    borrowing.params.insert(0, syn::parse_quote!('__queue));
    let borrowing = borrowing.split_for_impl().0;
    Some(code! {
        #cfgs
        #[allow(dead_code, private_bounds, private_interfaces, unnameable_types, unreachable_pub, unused_lifetimes)]
        #[allow(clippy::extra_unused_lifetimes, clippy::multiple_inherent_impl, clippy::too_many_arguments)]
        #[allow(clippy::trait_duplication_in_bounds, clippy::type_complexity, clippy::type_repetition_in_bounds)]
        const _: () = {
            /// The typed handle of a queue.
            pub struct TypedQueue<'__queue, __Unit>(__wrpc::queue::Queue<'__queue>, ::core::marker::PhantomData<fn() -> __Unit>);

            impl #params #ty #bounds {
                #[doc = #doc]
                pub fn #name(publisher: &__wrpc::queue::Publisher) -> TypedQueue<'_, Self> {
                    TypedQueue(publisher.queue(#queue), ::core::marker::PhantomData)
                }
            }

            impl #borrowing TypedQueue<'__queue, #ty> #bounds {
                /// Queues a message, and returns once the broker has stored it.
                pub fn publish<'__args>(&self, #(#inputs),*) -> __wrpc::queue::Publishing<'__queue>
                where
                    #(#serializable)*
                {
                    __wrpc::queue::publish(self.0, __wrpc::Duration::ZERO, #args)
                }

                /// Queues a message that the broker keeps until `delay` has passed.
                pub fn publish_after<'__args>(&self, __delay: __wrpc::Duration, #(#inputs),*)
                    -> __wrpc::queue::Publishing<'__queue>
                where
                    #(#serializable)*
                {
                    __wrpc::queue::publish(self.0, __delay, #args)
                }
            }

            impl<'__queue, __Unit> ::core::ops::Deref for TypedQueue<'__queue, __Unit> {
                type Target = __wrpc::queue::Queue<'__queue>;

                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }
        };
    })
}

/// Returns a parameter of `publish`, and its bound.
///
/// A consumer of another program's messages needs no `Serialize`. The compiler leaves a bound to the callers if it names
/// one of the method's lifetimes, so each type is written with `'__args`.
fn input(unit: &Unit, param: &Param) -> (TokenStream, Option<TokenStream>) {
    let (ident, ty) = (&param.ident, client::input_type(unit, param));
    let ty = code_at!(param.written.span() => __wrpc::queue::Borrowing<'__args, fn(&()) -> #ty>);
    (code!(#ident: #ty), (!client::has_writer(param)).then(|| code!(#ty: __wrpc::serde::Serialize,)))
}
