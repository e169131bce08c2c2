//! A WebRTC host on loopback, and its dialer.

use wrpc::{Caller, Router, client::dial, transport::webrtc::PeerHost};

use super::LOCALHOST;

pub(crate) fn host() -> PeerHost {
    PeerHost::bind((LOCALHOST, 0)).unwrap()
}

/// Serves a router that has a signaling unit, and gives a dialer that is the caller 127.0.0.1.
pub(crate) fn start(router: &Router) -> dial::WebRtc {
    host().serve(router).unwrap();
    dialer(router, Caller::from_address(LOCALHOST))
}

/// A dialer that signals on a port, as `caller`.
pub(crate) fn dialer(router: &Router, caller: Caller) -> dial::WebRtc {
    dial::WebRtc::new(dial::Port::new(router, caller)).bind(LOCALHOST)
}
