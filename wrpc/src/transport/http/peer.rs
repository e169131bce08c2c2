//! Addresses in the extensions of an axum request.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Once,
};

use axum::extract::{ConnectInfo, connect_info::MockConnectInfo};
use http::Extensions;

use crate::{Error, Result};

const NO_PEER: &str = "wrpc cannot tell callers apart without their addresses: serve the axum application with \
                       `.into_make_service_with_connect_info::<std::net::SocketAddr>()`";

/// The client's address past any trusted proxies, as an extension of each request to the
/// [application's own routes](crate::Server::routes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientAddress(pub IpAddr);

/// The address of the socket's other end. Without one every caller would share a limit, so that is an error.
pub(crate) fn peer_address(extensions: &Extensions) -> Result<IpAddr> {
    let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
    let peer = real.or_else(|| extensions.get::<MockConnectInfo<SocketAddr>>().map(|peer| peer.0));
    peer.map(|peer| peer.ip()).ok_or_else(|| {
        static LOGGED: Once = Once::new();
        LOGGED.call_once(|| tracing::error!("{NO_PEER}"));
        Error::refusal(500, "no_peer_address", NO_PEER)
    })
}
