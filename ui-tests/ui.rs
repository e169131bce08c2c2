//! Each file in `fail/` holds one kind of mistake, beside what the compiler says about it.
//!
//! After changing a message, run with `TRYBUILD=overwrite` and read the difference as a newcomer would.

#[test]
fn mistakes_are_explained() {
    // Only failures, which trybuild merely checks. What must compile is in `pass/`, built by cargo as one program.
    trybuild::TestCases::new().compile_fail("fail/*.rs");
}
