//! The Rust client.

pub mod dial;
