//! Tests over real sockets and servers.

mod pipeline;
mod realtime;
mod stores;
mod support;
mod units;
