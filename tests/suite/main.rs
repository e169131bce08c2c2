//! Tests over real sockets and servers.

mod stores;
mod support;
mod units;
