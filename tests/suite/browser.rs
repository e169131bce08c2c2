//! Runs the browser client's tests, which are in tests/browser, in Chromium.

use std::process::Command;

fn run(file: &str) {
    run_against(file, env!("CARGO_BIN_EXE_browser-host"));
}

fn run_against(file: &str, program: &str) {
    let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/browser/run"));
    let output = run.args([file, program]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn every_transport_behaves_alike() {
    run("transports.js");
}

#[test]
fn the_client_recovers() {
    run("recovery.js");
}

#[test]
fn origins_and_cookies() {
    run("origins.js");
}

#[test]
fn event_streams_and_callbacks_on_routes() {
    run("routes.js");
}

#[test]
fn numbers_and_bounds() {
    run("edges.js");
}

#[test]
fn http2_lifts_the_limit_of_six_sockets() {
    run("http2.js");
}

#[test]
fn blobs_uploads_and_downloads() {
    run("files.js");
}

#[test]
fn a_gibibyte_goes_up_and_comes_back() {
    run("gibibyte.js");
}

#[test]
fn the_package_installs_and_bundles() {
    run("package.js");
}

#[test]
fn the_client_works_in_node() {
    run("node.js");
}

#[test]
fn react_hooks_and_queries() {
    run("react.js");
}

#[test]
fn behind_the_proxy_of_vite() {
    run("vite.js");
}

#[test]
fn slow_links_and_large_messages() {
    run("transfers.js");
}

#[test]
fn the_console_runs_the_limiter_of_two_nodes() {
    run_against("console.js", env!("CARGO_BIN_EXE_console-node"));
}
