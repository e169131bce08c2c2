//! The framing of each transport.

use tungstenite::protocol::Role;

use crate::{qpack, sse, webrtc, webtransport, ws};

/// A letter for the parser, the size of the pieces that it gets, and the stream.
pub(crate) fn any(input: &[u8]) {
    let [parser, piece @ 1..=u8::MAX, stream @ ..] = input else { return };
    let piece = usize::from(*piece);
    match parser {
        b'q' => drop(qpack::decode(stream)),
        b'r' => {
            let messages: Vec<Vec<u8>> = stream.split(|byte| *byte == b'|').map(Vec::from).collect();
            webrtc::checks::stay_within_the_bound(&messages);
            webrtc::checks::come_back_whole(&messages, piece + 1);
        }
        b's' => sse::checks::reads_the_same_in_pieces(stream, piece),
        b't' => webtransport::checks::reads_the_same_in_pieces(stream, piece),
        b'v' => _ = ws::checks::reads_as_tungstenite_does(stream, piece, Role::Client),
        b'w' => _ = ws::checks::reads_as_tungstenite_does(stream, piece, Role::Server),
        _ => {}
    }
}
