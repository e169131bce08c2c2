//! The typed handle of a consumer's queue.

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;

use super::{client, ident_at};
use crate::{
    model::{Form, Holder, Member, Param, Signature, Unit},
    tokens,
};

pub(super) fn handle(unit: &Unit, member: &Member, signature: &Signature) -> Option<TokenStream> {
    let queue = &member.consumer.as_ref().filter(|_| matches!(unit.form, Form::Standalone))?.queue.value;
    let (ty, cfgs, (params, _, bounds)) = (&unit.ty, &member.cfgs, unit.generics.split_for_impl());
    let name = ident_at(&format!("{}_queue", member.method.unraw()), member.method.span());
    let doc = format!(
        "The queue `{queue}`. Its `publish` and `publish_after` take the arguments of `{}`.",
        member.method.unraw()
    );
    let (inputs, args) = (client::inputs(unit, signature), client::arguments(unit, signature));
    let serializable: TokenStream = client::sent(signature).filter_map(|param| serializable(unit, param)).collect();
    let mut borrowing = unit.generics.clone();
    borrowing.params.insert(0, syn::parse_quote!('__queue));
    let borrowing = borrowing.split_for_impl().0;
    Some(code! {
        #cfgs
        #[allow(dead_code, private_bounds, private_interfaces, unnameable_types, unreachable_pub)]
        #[allow(clippy::too_many_arguments, clippy::multiple_inherent_impl)]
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
                pub fn publish(&self, #inputs) -> __wrpc::queue::Publishing<'__queue> where #serializable {
                    __wrpc::queue::publish(self.0, __wrpc::Duration::ZERO, #args)
                }

                /// Queues a message that the broker keeps until `delay` has passed.
                pub fn publish_after(&self, __delay: __wrpc::Duration, #inputs) -> __wrpc::queue::Publishing<'__queue>
                where
                    #serializable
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

/// Asks for `Serialize` only where a message is published, since a consumer of another program's messages needs none.
///
/// The compiler leaves a bound with `for<..>` to the callers, even if it names no parameter.
fn serializable(unit: &Unit, param: &Param) -> Option<TokenStream> {
    let (Holder::Owned(ty) | Holder::Slice(ty) | Holder::Borrowed(ty)) = &param.passing.holder else { return None };
    // `Cow<str>` hides a lifetime, which a bound may not do.
    let is_cow = |token: &TokenTree| matches!(token, TokenTree::Ident(ident) if ident == "Cow");
    if client::has_writer(param) || tokens::find(ty, &is_cow).is_some() {
        return None;
    }
    let ty = tokens::replace(ty, &|name, is_lifetime| (is_lifetime && name == "_").then(|| code!(__any)));
    let ty = client::concrete(unit, ty);
    Some(code!(for<'__any> #ty: __wrpc::serde::Serialize,))
}
