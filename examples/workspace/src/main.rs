//! A small team workspace.

fn main() {}
