//! Tests over real sockets and servers.
mod units;
