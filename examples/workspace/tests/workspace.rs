//! Keeps the front end's types current, and runs tests/browser/workspace.js, which uses the application in Chromium.

use std::process::Command;

/// `EXPECTORATE=overwrite` writes the file again.
#[tokio::test]
async fn the_front_ends_types_are_current() {
    let data = tempfile::tempdir().unwrap();
    let router = workspace::router(data.path(), None).await.unwrap();
    expectorate::assert_contents("web/src/api.ts", &workspace::api(&router).typescript());
}

#[test]
fn a_team_works_on_one_copy() {
    in_chromium("alone");
}

#[test]
fn a_team_works_on_two_copies_that_share_redis() {
    in_chromium("redis");
}

fn in_chromium(setup: &str) {
    let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/browser/run"));
    let output = run.args(["workspace.js", env!("CARGO_BIN_EXE_workspace"), setup]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
