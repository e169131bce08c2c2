//! The soak's short form.

#[test]
fn a_short_soak_passes() {
    let soak = std::process::Command::new(env!("CARGO_BIN_EXE_soak")).args(["--seconds", "6"]).output().unwrap();
    assert!(soak.status.success(), "{}", String::from_utf8_lossy(&[soak.stdout, soak.stderr].concat()));
}
