//! Calls over HTTP, under the rules for what a link or an image may do.

use axum::response::Response;
use http::{Method, StatusCode, Version, request::Parts};

use super::{Endpoint, response, streamed};
use crate::{
    Eager, Session,
    transport::{
        Body, Operation,
        identify::{Initiator, Requester, foreign_origin},
    },
};

impl Endpoint {
    /// A `session` takes the place of the one that the request presents.
    #[inline]
    pub(in crate::transport) fn call(
        &self,
        mut requester: Requester,
        session: Option<Session>,
        operation: Operation,
        head: Parts,
        mut body: Body,
    ) -> Eager<'_, Response> {
        let (is_read, version) = (matches!(head.method, Method::GET | Method::HEAD), head.version);
        let (is_declared, is_procedure) = (operation.is_declared(), operation.is_procedure());
        requester = requester.arriving_at(|| operation.route(&self.router));
        if is_read && is_declared {
            // A cache would store the answer under the URL alone.
            body = Body::default();
        } else if requester.initiator() == Initiator::Link {
            return Eager::now(response::of(operation.reject(&foreign_origin(None), &body)));
        } else if is_read && requester.is_passive() {
            // Only a declared GET promises to change nothing. Any procedure has a conventional path, so a link in a
            // mail or an image in a comment must not act for whoever opens it, nor sign them in as someone else.
            requester = requester.without_cookie();
        }

        let accepts_attachments = !is_declared && response::accepts_attachments(&head.headers);
        let (caller, operation) = match self.settings.rules.caller(requester, head.headers) {
            Ok(caller) if session.is_some() => {
                (caller.with_session(session).with_extensions(head.extensions), operation)
            }
            Ok(caller) => (caller.with_extensions(head.extensions), operation),
            Err(error) => (requester.anonymous(), operation.refusing(error)),
        };
        self.router.answer(caller.with_transport("http"), operation, body).map(move |mut answer| {
            if let Some(change) = &answer.token {
                self.settings.rules.set_cookie(requester, change, &mut answer.headers);
            }
            // The sender of a packet waits for its callback, which an empty answer or a redirect would not deliver.
            if !is_procedure && matches!(answer.status.as_u16(), 204 | 205 | 300..400) {
                answer.status = StatusCode::OK;
            }
            if version < Version::HTTP_11 {
                streamed::refuse_unsized_download(&mut answer);
            }
            if is_declared { response::of_route(answer) } else { response::of_packets(answer, accepts_attachments) }
        })
    }
}
