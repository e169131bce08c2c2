//! TypeScript types and OpenAPI documents, judged by tsc, a validator and schemathesis.
//!
//! The generated files in `tests/schema` are checked in. `EXPECTORATE=overwrite` renews them.

mod docs;
mod errors;
mod kinds;
mod live;
mod openapi;
mod routes;
mod shop;
mod typescript;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::process::Command;
use wrpc::{Router, schema::Api, unit};

fn api() -> Api {
    Api::new("Shop", "1.0.0")
        .unit::<shop::Items>()
        .unit::<shop::Accounts>()
        .unit::<kinds::Kinds>()
        .unit::<kinds::Parts>()
        .unit::<errors::Issues>()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs a tool that `tests/install` provides, and gives what it printed: as an error if it failed.
async fn run(command: &mut Command) -> Result<String, String> {
    let running = command.kill_on_drop(true).env("NO_PROXY", "127.0.0.1").output();
    let output = tokio::time::timeout(Duration::from_secs(300), running).await.expect("the tool hangs");
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}; `tests/run` installs what it needs"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn the_order_of_units_changes_nothing() {
    let reversed = Api::new("Shop", "1.0.0").unit::<errors::Issues>().unit::<kinds::Parts>().unit::<kinds::Kinds>();
    let reversed = reversed.unit::<shop::Accounts>().unit::<shop::Items>();
    assert_eq!(reversed.typescript(), api().typescript());
    assert_eq!(reversed.openapi(), api().openapi());
}

#[test]
fn a_router_gives_the_units_that_have_a_schema() {
    struct Alarms;

    #[unit(schema, emits(rang = u32))]
    impl Alarms {}

    struct Internal;

    #[unit]
    impl Internal {
        #[procedure(http = "POST /purge")]
        fn purge(&self) {}
    }

    let builder = Router::builder().console("operator").unit(Internal).unit(Alarms).unit(errors::Issues);
    let of_router = Api::new("Shop", "1.0.0").units_of(&builder.build().unwrap());
    let by_type = Api::new("Shop", "1.0.0").unit::<Alarms>().unit::<errors::Issues>();
    assert!(of_router.typescript().contains("alarms/rang"));
    assert_eq!(of_router.typescript(), by_type.typescript());
    assert_eq!(of_router.openapi(), by_type.openapi());
}

#[test]
#[should_panic(expected = "the unit `items` is added twice")]
fn a_unit_is_added_once() {
    let _ = api().unit::<shop::Items>();
}
