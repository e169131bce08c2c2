//! What the attributes' options put in the descriptors.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use wrpc::{
    Context, Event, Identity, Result, Unit,
    descriptor::{Access, Descriptor, Meta},
    testing, unit,
};

use super::{caller, connect, error, result, router};

const TIER: &str = "gold";
const WEIGHT: u32 = 3;

struct UserAccounts;

/// Accounts.
#[unit(
    version = 2,
    rename_all = "camelCase",
    role = "staff",
    meta(team = "core", weight = 1),
    emits(signed_in = String, last_seen(lossy) = u64, confirm(answer = bool) = str),
    three_part_args
)]
impl UserAccounts {
    /// Finds one.
    ///
    ///     Indented.
    #[procedure(http = "GET /users/:user_id/files/{*path}", status = 203, timeout = "1.5s")]
    fn find_file(&self, user_id: u64, path: String) -> (u64, String) {
        (user_id, path)
    }

    #[cfg(any())]
    #[procedure(name = "list")]
    fn compiled_out(&self) -> Missing {}

    #[procedure(name = "list", access = "public", queue(concurrency = 1), abort_on_cancel)]
    #[doc = concat!("Lists", " all.")]
    fn list_all(self: &Arc<Self>) -> &'static str {
        "listed"
    }

    #[procedure(role = "admin", meta(weight = WEIGHT, tier = TIER, audited, rate = -0.5, tags = ["a", 1], by(day = 9)))]
    fn purge(&self) {}

    #[subscription(max_open = 1)]
    fn changes(&self) -> impl Stream<Item = u8> {
        futures_util::StreamExt::chain(stream::iter([1]), stream::pending())
    }
}

fn member(name: &str) -> &'static Descriptor {
    UserAccounts::DESCRIPTOR.members().iter().find(|member| member.name() == name).unwrap()
}

#[test]
fn names_follow_the_type_the_version_and_the_case() {
    let unit = UserAccounts::DESCRIPTOR;
    assert_eq!((unit.key(), unit.doc(), unit.three_part_args()), ("user_accounts.v2", "Accounts.", true));
    assert_eq!(
        unit.members().iter().map(Descriptor::name).collect::<Vec<_>>(),
        ["findFile", "list", "purge", "changes"]
    );

    let (signed_in, confirm): (Event<String>, Event<str, bool>) = (UserAccounts::SIGNED_IN, UserAccounts::CONFIRM);
    assert_eq!((signed_in.name(), confirm.name()), ("user_accounts.v2/signedIn", "user_accounts.v2/confirm"));
    assert!(format!("{:?}", UserAccounts::LAST_SEEN).contains("lossy: true"));
}

#[test]
fn a_descriptor_holds_the_route_the_doc_text_and_the_location() {
    let (find, route) = (member("findFile"), member("findFile").route().unwrap());
    assert_eq!((route.verb, route.path, route.status), ("GET", "/users/{userId}/files/{*path}", 203));
    assert_eq!(find.timeout(), Some(Duration::from_millis(1500)));
    assert_eq!((find.doc(), member("list").doc()), ("Finds one.\n\n    Indented.", "Lists all."));

    let line = include_str!("members.rs").lines().position(|line| line.contains("fn find_file")).unwrap() + 1;
    assert_eq!(find.location(), format!("{}:{line}", file!()));
}

#[test]
fn members_inherit_the_units_defaults_unless_they_have_their_own() {
    let guard = |name| (member(name).access(), member(name).role());
    assert_eq!(guard("findFile"), (Access::Session, Some("staff")));
    assert_eq!(guard("purge"), (Access::Session, Some("admin")));
    assert_eq!(guard("list"), (Access::Public, None));
    assert_eq!(member("list").meta("weight"), Some(Meta::Int(1)));

    let meta = ["team", "weight", "tier", "audited", "rate", "tags", "by"].map(|key| member("purge").meta(key));
    assert_eq!(json!(meta), json!(["core", 3, "gold", true, -0.5, ["a", 1], {"day": 9}]));
}

#[tokio::test]
async fn a_member_that_is_compiled_out_shifts_no_other() {
    assert_eq!(result(&connect(UserAccounts).await, "user_accounts.v2/list", ()).await, "listed");
}

#[tokio::test]
async fn roles_and_quotas_are_enforced() {
    let staff = caller().with_identity(Identity::new("ada").with_role("staff"));
    let client = testing::connect(&router(UserAccounts), staff).await.unwrap();
    assert_eq!(error(&client, "user_accounts.v2/purge", ()).await.code(), 403);

    let mut first = client.subscribe::<u8>("user_accounts.v2/changes", ()).await.unwrap();
    assert_eq!(first.next().await.unwrap().unwrap(), 1);
    let mut second = client.subscribe::<u8>("user_accounts.v2/changes", ()).await.unwrap();
    assert_eq!(second.next().await.unwrap().unwrap_err().code(), 429);
}

struct Traced;

fn trace(cx: &Context, step: &'static str) -> Result<()> {
    cx.insert([cx.get::<Vec<&str>>().unwrap_or_default(), vec![step]].concat());
    Ok(())
}

async fn greet(cx: &Context) -> Result<()> {
    cx.connection().insert("greeted");
    Ok(())
}

#[unit(access = "public", hooks(on_connect = greet, on_request = |cx: &Context| trace(cx, "unit")))]
impl Traced {
    #[procedure(hooks(pre_handler = Self::last, on_request = Self::own))]
    fn steps(&self, cx: &Context) -> Value {
        json!([cx.connection().get::<&str>(), cx.get::<Vec<&str>>()])
    }

    fn own(cx: &Context) -> Result<()> {
        trace(cx, "member")
    }

    async fn last(cx: &Context) -> Result<()> {
        trace(cx, "last")
    }
}

#[tokio::test]
async fn hooks_attach_to_the_unit_and_the_member() {
    assert_eq!(
        result(&connect(Traced).await, "traced/steps", ()).await,
        json!(["greeted", ["unit", "member", "last"]])
    );
}

struct Cell<T>(T);

#[unit(access = "public")]
impl<T: Serialize + DeserializeOwned + Default> Cell<T> {
    #[procedure]
    async fn pair(
        &self,
        #[serde(default)]
        #[garde(skip)]
        other: T,
    ) -> (&T, T) {
        (&self.0, other)
    }
}

#[tokio::test]
async fn a_generic_unit_takes_and_returns_its_parameter() {
    let client = connect(Cell(7_u8)).await;
    assert_eq!(result(&client, "cell/pair", json!({"other": 8})).await, json!([7, 8]));
    assert_eq!(result(&client, "cell/pair", ()).await, json!([7, 0]));
}
