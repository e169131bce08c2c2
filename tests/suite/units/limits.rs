//! How `rate_limit(..)` reaches the limiter. The limiter's own behaviour is tested with it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wrpc::{
    Clock, Context, Error, Result, Router, Unit,
    limit::{Policy, Quota},
    policy,
    testing::{self, Client},
    unit,
};

use super::{caller, connect};

const TWO: u32 = 2;
const SHARED: Policy = policy!(name = "shared", limit = TWO + 1, window = "1 minute");

#[derive(Deserialize)]
struct Form {
    email: String,
}

fn domain(email: &str) -> Option<String> {
    email.split_once('@').map(|(_, domain)| domain.to_owned())
}

fn area(width: &u32, height: &u32) -> u32 {
    width * height
}

async fn tenant(_: &Context) -> Result<Option<&'static str>> {
    Ok(Some("acme"))
}

fn generous(_: &Context) -> Quota {
    Quota::new(2, Duration::from_secs(60))
}

fn is_conflict(outcome: Result<(), &Error>) -> bool {
    outcome.is_err_and(|error| error.code() == 409)
}

fn end_with(code: Option<u16>) -> Result<()> {
    code.map_or(Ok(()), |code| Err(Error::new(code, "Failed")))
}

struct Limited;

#[unit(access = "public")]
impl Limited {
    const ONE: u32 = 1;

    #[procedure(rate_limit(policy = SHARED))]
    fn a(&self) {}

    #[procedure(rate_limit(policy = SHARED))]
    fn b(&self) {}

    #[procedure(rate_limit(limit = Self::ONE, window = "1m", key = ["ip", arg(email)]))]
    fn by_arg(&self, _email: &str) {}

    #[procedure(rate_limit(limit = 1, window = "1m", key = ["ip", arg(form.email, with = domain)]))]
    fn by_domain(&self, #[args] form: Form) -> String {
        form.email
    }

    #[procedure(rate_limit(limit = 4, window = "1m", cost = |ids| ids.len()))]
    fn by_closure(&self, _note: Option<String>, _ids: &[u64]) {}

    #[procedure(rate_limit(limit = 7, window = "1m", cost = area))]
    fn by_function(&self, _width: u32, _height: u32) {}

    #[procedure(rate_limit(limit = 5, window = "1m", cost = TWO))]
    fn by_constant(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1m", key = with(tenant), limit_with = generous))]
    fn by_plan(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1m", exempt = |cx| cx.session().is_none()))]
    fn exempt(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1m", shadow, on_store_error = "deny", key = header("X-Key")))]
    fn shadow(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1m", algorithm = "token_bucket", burst = 3))]
    fn burst(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1m", count = "failures"))]
    fn failures(&self, code: Option<u16>) -> Result<()> {
        end_with(code)
    }

    #[procedure(rate_limit(limit = 1, window = "1m", count = is_conflict))]
    fn conflicts(&self, code: Option<u16>) -> Result<()> {
        end_with(code)
    }

    #[procedure(rate_limit(limit = 1, window = "1s", algorithm = "fixed", penalty = "backoff", name = "slow"))]
    fn backoff(&self) {}

    #[procedure(rate_limit(limit = 1, window = "1s", ban = 1, ban_for = "1.5h"))]
    fn ban(&self) {}
}

async fn code(client: &Client, method: &str, args: Value) -> u16 {
    client.call::<Value>(method, args).await.map_or_else(|error| error.code(), |_| 200)
}

async fn connect_with_still_clock(unit: impl Unit) -> Client {
    let router = Router::builder().clock(Clock::manual()).unit(unit).build().unwrap();
    testing::connect(&router, caller()).await.unwrap()
}

#[tokio::test]
async fn each_option_has_its_effect() {
    let none = Value::Null;
    let (email, failing) = (|email| json!({"email": email}), |code| json!({"code": code}));
    let area = |width, height| json!({"width": width, "height": height});
    let client = connect_with_still_clock(Limited).await;
    for (member, calls) in [
        ("a", vec![(none.clone(), 200), (none.clone(), 200)]),
        ("b", vec![(none.clone(), 200), (none.clone(), 429)]),
        ("by_arg", vec![(email("a@x"), 200), (email("b@x"), 200), (email(" A@x"), 429)]),
        ("by_domain", vec![(email("a@x"), 200), (email("a@y"), 200), (email("b@x"), 429)]),
        (
            "by_closure",
            vec![(json!({"ids": [1, 2, 3]}), 200), (json!({"ids": [1, 2]}), 429), (json!({"ids": [1]}), 200)],
        ),
        ("by_function", vec![(area(2, 3), 200), (area(1, 2), 429), (area(1, 1), 200)]),
        ("by_constant", vec![(none.clone(), 200), (none.clone(), 200), (none.clone(), 429)]),
        ("by_plan", vec![(none.clone(), 200), (none.clone(), 200), (none.clone(), 429)]),
        ("exempt", vec![(none.clone(), 200); 2]),
        ("shadow", vec![(none.clone(), 200); 2]),
        ("burst", [vec![(none.clone(), 200); 3], vec![(none.clone(), 429)]].concat()),
        ("failures", vec![(none.clone(), 200), (failing(404), 404), (none.clone(), 429)]),
        ("conflicts", vec![(failing(404), 404), (failing(409), 409), (none.clone(), 429)]),
    ] {
        for (index, (args, expected)) in calls.into_iter().enumerate() {
            assert_eq!(code(&client, &format!("limited/{member}"), args).await, expected, "call {index} of {member}");
        }
    }
}

#[tokio::test]
async fn names_penalties_and_bans_show_in_the_refusal() {
    let client = connect_with_still_clock(Limited).await;
    for (method, status, wait, policy) in
        [("limited/backoff", 429, 2000, "slow"), ("limited/ban", 403, 5_400_000, "limited/ban")]
    {
        assert_eq!([code(&client, method, Value::Null).await, code(&client, method, Value::Null).await], [200, 429]);
        let refusal = super::error(&client, method, ()).await;
        let details = refusal.details().unwrap();
        assert_eq!(
            (refusal.code(), &details["retryAfterMs"], &details["policy"]),
            (status, &json!(wait), &json!(policy))
        );
    }
}

struct Rooms;

#[unit(access = "public", rate_limit(limit = 1, window = "1h", key = ["ip", arg(room)]))]
impl Rooms {
    #[procedure]
    fn join(&self, _room: &str) {}

    #[procedure]
    fn leave(&self, _reason: Option<u8>, _room: String) {}

    #[procedure(rate_limit(off))]
    fn list(&self) {}
}

#[tokio::test]
async fn a_units_limit_reads_each_members_own_argument() {
    let client = connect(Rooms).await;
    assert_eq!(code(&client, "rooms/join", json!({"room": "a"})).await, 200);
    assert_eq!(code(&client, "rooms/leave", json!({"room": "a"})).await, 429);
    assert_eq!(code(&client, "rooms/leave", json!({"room": "b"})).await, 200);
    for _ in 0..2 {
        assert_eq!(code(&client, "rooms/list", Value::Null).await, 200);
    }
}
