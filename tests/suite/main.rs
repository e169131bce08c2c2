//! Tests over real sockets and servers.
