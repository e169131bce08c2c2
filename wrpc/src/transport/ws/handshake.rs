//! Answers a WebSocket's handshake, and runs a link on the socket.

use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tungstenite::handshake::derive_accept_key;

use super::{PARTS_OFFER, socket::Socket};
use crate::{
    Caller, Error, Result,
    transport::{
        Capabilities, Close,
        http::{Endpoint, HttpSettings, StallGuard, response},
        identify::Requester,
    },
};

const VERSION: &str = "13";
const UPGRADE: [(HeaderName, HeaderValue); 2] = [
    (header::CONNECTION, HeaderValue::from_static("upgrade")),
    (header::UPGRADE, HeaderValue::from_static("websocket")),
];

/// Whether this is meant as a handshake, even if a proxy has dropped its `Upgrade`.
pub(in crate::transport) fn is_handshake(head: &Parts) -> bool {
    head.method == Method::GET
        && (asks_to_upgrade(&head.headers) || head.headers.contains_key(header::SEC_WEBSOCKET_KEY))
}

/// Answers a handshake, and serves the connection in a task.
pub(in crate::transport) async fn open(endpoint: &Endpoint, requester: Requester, head: Parts) -> Response {
    let Handshake { caller, upgrade, reply, capabilities, wants_parts } =
        match Handshake::read(endpoint, requester, head) {
            Ok(handshake) => handshake,
            Err(error) => return refuse(endpoint, requester, error).await,
        };
    let HttpSettings { write_timeout, ping_interval, body_timeout, .. } = endpoint.settings;
    let link = match endpoint.router.handshake(caller.with_transport("ws")).await {
        Ok(link) => link
            .with_capabilities(capabilities)
            .message_timeout(body_timeout, Close::Application("a message did not arrive in time".into())),
        Err(refusal) => return response::of(refusal),
    };
    let (max_size, clock) = (endpoint.router.bounds().message_bytes, endpoint.router.clock().clone());
    endpoint.tasks.spawn(async move {
        let Ok(stream) = upgrade.await else { return };
        let stream = StallGuard::new(TokioIo::new(stream), clock, write_timeout);
        let mut socket = Socket::new(stream, max_size, ping_interval, wants_parts);
        let close = link.run(&mut socket).await;
        Box::pin(socket.close(&close)).await;
    });
    response::new(StatusCode::SWITCHING_PROTOCOLS, reply, Body::empty())
}

struct Handshake {
    caller: Caller,
    upgrade: OnUpgrade,
    reply: HeaderMap,
    capabilities: Capabilities,
    wants_parts: bool,
}

impl Handshake {
    fn read(endpoint: &Endpoint, requester: Requester, head: Parts) -> Result<Self> {
        let Parts { uri, headers, mut extensions, .. } = head;
        let offers: Vec<&str> = list(&headers, header::SEC_WEBSOCKET_PROTOCOL).collect();
        let caller = endpoint.settings.rules.connecting(requester, &uri, &headers, &offers)?;

        let upgrade = extensions.remove::<OnUpgrade>().filter(|_| asks_to_upgrade(&headers));
        let (Some(upgrade), Some(key)) = (upgrade, headers.get(header::SEC_WEBSOCKET_KEY)) else {
            let message = "A WebSocket needs HTTP/1.1, `Upgrade: websocket` and `Sec-WebSocket-Key`. \
                           A proxy must pass on `Upgrade` and `Connection`";
            return Err(Error::refusal(400, "invalid_handshake", message));
        };
        if headers.get(header::SEC_WEBSOCKET_VERSION).is_none_or(|version| version != VERSION) {
            return Err(Error::refusal(426, "invalid_handshake", "`Sec-WebSocket-Version` must be 13"));
        }

        let accept = HeaderValue::try_from(derive_accept_key(key.as_bytes())).map_err(Error::internal)?;
        let mut reply = HeaderMap::from_iter(UPGRADE);
        reply.insert(header::SEC_WEBSOCKET_ACCEPT, accept);
        let known = offers.iter().filter_map(|offer| Some((Capabilities::of_subprotocol(offer)?, *offer)));
        let selected = known.max_by_key(|(capabilities, _)| capabilities.0);
        if let Some((_, subprotocol)) = selected {
            reply.insert(header::SEC_WEBSOCKET_PROTOCOL, subprotocol.try_into().map_err(Error::internal)?);
        }
        let capabilities = selected.map_or(Capabilities::BINARY, |(capabilities, _)| capabilities);
        let wants_parts = offers.contains(&PARTS_OFFER);
        Ok(Self { caller: caller.with_extensions(extensions), upgrade, reply, capabilities, wants_parts })
    }
}

async fn refuse(endpoint: &Endpoint, requester: Requester, error: Error) -> Response {
    if error.code() == 403 {
        return response::of((&error).into());
    }
    let mut answer = endpoint.router.refuse(requester.anonymous().with_transport("ws"), error).await;
    answer.headers.insert(header::SEC_WEBSOCKET_VERSION, HeaderValue::from_static(VERSION));
    if answer.status == StatusCode::UPGRADE_REQUIRED {
        answer.headers.extend(UPGRADE);
    }
    response::of(answer)
}

fn asks_to_upgrade(headers: &HeaderMap) -> bool {
    list(headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(','))
        .map(str::trim)
}
