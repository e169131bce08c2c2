//! The attribute macros of wrpc.
