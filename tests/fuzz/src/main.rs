//! Every fuzz target, in one program. `WRPC_FUZZ` names the one to run.
//!
//! A parser that stands alone is included from its source, with the checks that its property tests use. The others
//! are reached through the public API. Only this file names the paths of the sources.

#![no_main]
#![expect(dead_code, unused_imports, reason = "the included sources hold more than their parsers")]

extern crate proc_macro;
extern crate self as wtransport;

mod attributes;
mod broker;
mod frames;
mod headers;
mod multipart;
mod rest;
mod shop;
mod streams;

// The included sources of wrpc-macros.
#[path = "../../../wrpc-macros/src/check.rs"]
mod check;
#[path = "../../../wrpc-macros/src/error_model.rs"]
mod error_model;
#[path = "../../../wrpc-macros/src/errors.rs"]
mod errors;
#[path = "../../../wrpc-macros/src/expand/mod.rs"]
mod expand;
#[path = "../../../wrpc-macros/src/noise/checks.rs"]
mod macro_checks;
#[path = "../../../wrpc-macros/src/model.rs"]
mod model;
#[path = "../../../wrpc-macros/src/parse/mod.rs"]
mod parse;
#[path = "../../../wrpc-macros/src/tokens.rs"]
mod tokens;

// The included sources of wrpc.
#[path = "../../../wrpc/src/transport/identify/address.rs"]
mod address;
#[path = "../../../wrpc/src/cluster/batch.rs"]
mod batch;
#[path = "../../../wrpc/src/util/byte_queue.rs"]
mod byte_queue;
#[path = "../../../wrpc/src/transport/identify/declared.rs"]
mod declared;
#[path = "../../../wrpc/src/transport/identify/forwarded.rs"]
mod forwarded;
#[path = "../../../wrpc/src/util/network.rs"]
mod network;
#[path = "../../../wrpc/src/protocol/mod.rs"]
mod protocol;
#[path = "../../../wrpc/src/transport/webtransport/qpack.rs"]
mod qpack;
#[path = "../../../wrpc/src/client/dial/sse/parser.rs"]
mod sse;
#[path = "../../../wrpc/src/transport/webrtc/frames.rs"]
mod webrtc;
#[path = "../../../wrpc/src/transport/webtransport/framing.rs"]
mod webtransport;
#[path = "../../../wrpc/src/transport/ws/decoder.rs"]
mod ws;

// The folders that the included sources import from. Their items are all at the root here.
use crate as util;
use crate as transport;

use std::sync::LazyLock;

use byte_queue::HeapSize;
use protocol::{Close, Error, Result};
// With the `extern crate` above, this stands in for `wtransport::proto`, and QUIC need not be built.
use wtransport_proto as proto;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("WRPC_FUZZ").as_deref() {
    Ok("attachments") => protocol::attachments::checks::reads_as_a_parser_does,
    Ok("attributes") => attributes::options,
    Ok("backplane") => broker::backplane,
    Ok("broker") => broker::binding,
    Ok("frames") => frames::any,
    Ok("headers") => headers::any,
    Ok("multipart") => multipart::form,
    Ok("packed") => protocol::msgpack::checks::reads_as_its_json_does,
    Ok("packets") => protocol::checks::reads_as_serde_json_does,
    Ok("rest") => rest::request,
    Ok("routes") => attributes::route,
    Ok("streams") => streams::messages,
    other => panic!("WRPC_FUZZ must name a file in tests/fuzz/seeds, and is {other:?}"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
