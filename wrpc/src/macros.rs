//! The macros, documented here so that their examples can run.

/// Makes the marked methods of an impl block callable over every transport.
///
/// ```
/// use wrpc::{Context, Error, Event, Result, Router, unit};
///
/// struct Chat;
///
/// #[unit(version = 2, access = "public", emits(message = String))]
/// impl Chat {
///     /// Doc comments show in introspection.
///     #[procedure(rate_limit(limit = 5, window = "60s"), http = "POST /rooms/{room}")]
///     async fn say(&self, cx: &Context, room: &str, #[garde(length(max = 200))] text: String) -> Result<()> {
///         if room != "lobby" {
///             return Err(Error::new(404, "No such room"));
///         }
///         cx.connection().emit(Self::MESSAGE, text)?;
///         Ok(())
///     }
/// }
///
/// let router = Router::builder().unit(Chat).build()?;
/// assert!(router.members().any(|(_, member)| member.method() == "chat.v2/say"));
/// # Ok::<_, wrpc::BuildError>(())
/// ```
///
/// Its members are the methods marked [`#[procedure]`](macro@procedure), [`#[subscription]`](macro@subscription),
/// [`#[event]`](macro@event) or [`#[consumer]`](macro@consumer). Those attributes need no import, and the methods stay
/// ordinary methods.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "auth"` | The name on the wire. By default, the type's name in snake case. |
/// | `version = 2` | Makes the name `auth.v2`. |
/// | `rename_all = "camelCase"` | The case of members, parameters and emitted events on the wire. |
/// | `access`, `role`, `meta(..)` | Defaults for the members. |
/// | `rate_limit(..)`, `concurrency_limit(..)` | One bucket across all members, beside their own. See [`policy!`](crate::policy). |
/// | `guard = member_of(org)` | A guard for all members, each of which must have the parameters that it names. |
/// | `hooks(on_request = audit)` | [`Hooks`](crate::Hooks) for all members, and `on_connect` and `on_disconnect`. |
/// | `emits(..)` | The events that the unit sends; see below. |
/// | `client` | Generates a typed [`Client`](crate::Client), named like `AuthClient` unless given as `client = Name`. |
/// | `three_part_args` | Packets for a member with a route carry `{params, query, body}`, as the JavaScript client sends them. |
/// | `schema` | Lets `wrpc::schema::Api` write TypeScript types and OpenAPI for the unit. Needs the feature `schema`. |
/// | `crate = path` | Where wrpc is, if it is not `::wrpc`. |
///
/// # Emitted events
///
/// Each entry of `emits` becomes a constant of type [`Event`](crate::Event).
///
/// ```
/// struct Board;
///
/// #[wrpc::unit(emits(
///     /// Someone drew a line.
///     line = [f32; 4],
///     cursor(lossy) = (f32, f32),
///     confirm_clear(answer = bool) = String,
/// ))]
/// impl Board {}
///
/// let ask: wrpc::Event<String, bool> = Board::CONFIRM_CLEAR;
/// assert_eq!(ask.name(), "board/confirm_clear");
/// ```
///
/// # Contracts
///
/// On a trait, `#[unit]` declares what callers rely on: signatures, validation, routes, access and constant limits. A
/// server implements the trait under `#[unit]`, and adds its context, extractors, guards, hooks, timeouts and further
/// limits there. It can change nothing that the trait declares.
///
/// ```
/// use wrpc::{Router, Session, unit};
///
/// #[unit(client)]
/// pub trait Greeter {
///     #[procedure(http = "GET /hello", rate_limit(limit = 5, window = "60s"))]
///     fn hello(&self, greeting: &str) -> String;
/// }
///
/// struct Server;
///
/// #[unit]
/// impl Greeter for Server {
///     #[procedure]
///     async fn hello(&self, #[extract] session: Session, greeting: &str) -> String {
///         format!("{greeting}, {}", session.user())
///     }
/// }
///
/// let router = Router::builder().unit(Server).build()?;
/// assert!(router.members().any(|(_, member)| member.method() == "greeter/hello"));
/// # Ok::<_, wrpc::BuildError>(())
/// ```
pub use wrpc_macros::unit;

/// Marks a method of a [`#[unit]`](macro@unit) as a call with one answer.
///
/// ```
/// use wrpc::{Context, Result, unit};
///
/// struct Users;
///
/// #[unit]
/// impl Users {
///     #[procedure(role = "admin", http = "POST /users", status = 201, timeout = "5s")]
///     async fn create(&self, cx: &Context, #[garde(email)] email: &str, nickname: Option<String>) -> Result<u64> {
///         Ok(1)
///     }
/// }
/// ```
///
/// The parameters after `&self` and an optional `&Context` are the keys of the argument object. An `Option` may be
/// absent. `#[serde(..)]` and `#[garde(..)]` work on a parameter as on a field, and `#[args]` gives one parameter
/// all of the JSON. A type that implements `garde::Validate` is always validated. A parameter marked `#[extract]` is
/// not sent, but filled through [`FromContext`](crate::FromContext). One marked `#[body]` takes a file as an
/// [`Upload`](crate::Upload) or an `Option` of one, or a request's exact [`Bytes`](crate::Bytes).
///
/// The method may be async. It returns a `Serialize` type, `()`, a [`Download`](crate::Download), a `Redirect`, an
/// [`http::Response`], or a `Result` of one of these whose error converts into [`Error`](crate::Error).
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "login"` | The name on the wire. By default, the method's. |
/// | `access = "public"` | Anyone may call. The default, `"session"`, needs a signed-in caller. |
/// | `role = "admin"` | The session must have this role. |
/// | `rate_limit(..)` | A limit; may be repeated. See [`policy!`](crate::policy). |
/// | `concurrency_limit(limit = 2, key = "user")` | How many calls a caller may have open at once, on all nodes; may be repeated. |
/// | `guard = member_of(org)` | Calls `member_of(cx, &org)`, which may be async and returns `Result<()>`, after validation and before the limits that read arguments. May be repeated. |
/// | `http = "GET /users/{id}"`, `status = 201` | A REST route, and the status of its successful answer. |
/// | `cross_site_session` | On a GET route: a visitor who navigates to it from another site has their session. |
/// | `cross_site_form` | On a public POST route: another site's form may post to it, without the session. |
/// | `max_upload = "1GiB"` | The most bytes of the `#[body]` parameter. The default is 10 MiB. |
/// | `timeout = "5s"` | Drops the handler and answers 408 after this long. |
/// | `queue(concurrency = 4, size = 100, timeout = "5s")` | How many calls run at once, how many wait (1,000), and for how long. |
/// | `blocking` | Runs a plain `fn` on a thread where it may block. |
/// | `abort_on_cancel` | Drops the handler when its caller cancels or disconnects. By default it runs to its end. |
/// | `client(returns = Type)`, `client(skip)` | Names the type that the unit's typed client decodes, or leaves the member out of it. |
/// | `hooks(pre_handler = check)` | [`Hooks`](crate::Hooks) for this member. |
/// | `schema(skip)` | Leaves the member out of its unit's schema. |
/// | `meta(tier = "gold")` | Constants for hooks, through [`Descriptor::meta`](crate::descriptor::Descriptor::meta). Introspection shows them to whoever may call. |
pub use wrpc_macros::procedure;

/// Marks a method of a [`#[unit]`](macro@unit) as a stream of values.
///
/// ```
/// use futures_util::{Stream, StreamExt, stream};
/// use wrpc::{Context, Tracked, unit};
///
/// struct Counter;
///
/// #[unit]
/// impl Counter {
///     #[subscription(max_open = 3)]
///     fn count(&self, cx: &Context, up_to: u64) -> impl Stream<Item = Tracked<u64>> {
///         let last = cx.last_event_id().and_then(|id| id.parse::<u64>().ok()).unwrap_or(0);
///         stream::iter(last..up_to).map(|before| Tracked::new(before + 1, before + 1))
///     }
/// }
/// ```
///
/// The method may be async, and may return a `Result` of a stream. The stream may borrow the unit, the context and the
/// arguments. Its items are `Serialize`, or [`Tracked`](crate::Tracked) to carry an event id, or a `Result` of either:
/// an `Err` ends the subscription with that error.
///
/// Parameters, `name`, `access`, `role`, limits, `guard`, `hooks`, `meta`, `client` and `schema` are as for a
/// [`#[procedure]`](macro@procedure); a limit counts openings, not values. `max_open = 3` is how many one caller may
/// have open at once.
///
/// With `http = "POST /chat"` it also answers that route with plain server-sent events: one `data:` of JSON for each
/// value, and then an event named `end` or `error`. A refusal before the first value is an ordinary status.
pub use wrpc_macros::subscription;

/// Marks a method of a [`#[unit]`](macro@unit) as the handler of a message that gets no answer.
///
/// ```
/// struct Chat;
///
/// #[wrpc::unit]
/// impl Chat {
///     #[event(rate_limit(limit = 20, window = "1s", key = "connection"))]
///     async fn typing(&self, room: String) {}
/// }
/// ```
///
/// The method returns `()` or a `Result` of it. Parameters and options are as for a
/// [`#[procedure]`](macro@procedure), except for `http`, `status` and `abort_on_cancel`.
pub use wrpc_macros::event;

/// Marks a method that handles the messages of a queue, at least once each. Peers can neither call nor see it.
///
/// ```
/// struct Mail;
///
/// #[wrpc::unit]
/// impl Mail {
///     #[consumer(queue = "welcome-mail", rate_limit(limit = 100, window = "1m"))]
///     async fn welcome(&self, email: String) -> wrpc::Result<()> {
///         Ok(())
///     }
/// }
/// ```
///
/// A message's body is the object of the arguments; [`Publisher`](crate::broker::Publisher) sends one. The method
/// returns `()` or a `Result` of it. After a 408 or a 5xx other than 501 the message is tried again, and after a 429
/// it waits and uses no attempt, for a day at most. After any other error, or its last attempt, it goes to the queue
/// `<queue>.dlq`. A `rate_limit` makes messages wait for their turn. The router needs a
/// [broker](crate::RouterBuilder::queues).
///
/// | Option | Meaning |
/// |---|---|
/// | `queue = "welcome-mail"` | Required. 1 to 64 ASCII letters, digits or `-_.:`. |
/// | `concurrency = 16` | Handlers that run at once on one instance. |
/// | `prefetch = 16` | Messages that one instance takes at once; at least `concurrency`. |
/// | `attempts = 5` | Tries before a message is a dead letter. |
/// | `backoff = "1s"`, `max_backoff = "60s"` | The shortest and the longest wait between tries. |
/// | `name`, `rate_limit`, `concurrency_limit`, `guard`, `timeout`, `blocking`, `hooks`, `meta` | As for a [`#[procedure]`](macro@procedure). |
///
/// # The typed handle
///
/// For a consumer `welcome`, the unit gets the function `welcome_queue`. The handle that it returns publishes with the
/// consumer's own parameters, so a misspelt queue or a wrong field is a compile error. It takes a `String` as `&str`,
/// and other types need `Serialize`. It also has the methods of a [`Queue`](crate::broker::Queue), for dead letters.
///
/// ```
/// # struct Mail;
/// # #[wrpc::unit]
/// # impl Mail {
/// #     #[consumer(queue = "welcome-mail")]
/// #     async fn welcome(&self, email: String) {}
/// # }
/// # async fn example(cx: &wrpc::Context) -> wrpc::Result<()> {
/// let queue = Mail::welcome_queue(cx.publisher());
/// queue.publish("ada@example.com").await?;
/// queue.publish_after(std::time::Duration::from_secs(3600), "grace@example.com").await?;
/// # Ok(()) }
/// ```
pub use wrpc_macros::consumer;

/// Gives an error type its statuses, so that handlers can return it and hooks can pass it on with `?`.
///
/// ```
/// use wrpc::{ApiError, Error};
///
/// #[derive(Debug, thiserror::Error, ApiError)]
/// enum IssueError {
///     #[error("No issue {id}")]
///     #[status(404)]
///     NotFound { id: u64 },
///     #[error("the disk failed")]
///     #[status(500)]
///     Disk(#[from] std::io::Error),
///     #[error(transparent)]
///     #[status(transparent)]
///     Other(#[from] Error),
/// }
///
/// let error = Error::from(IssueError::NotFound { id: 7 });
/// let sent = serde_json::json!({ "code": 404, "message": "No issue 7", "details": { "reason": "not_found", "id": 7 } });
/// assert_eq!(serde_json::to_value(&error)?, sent);
/// assert!(matches!(IssueError::from_error(&error), Some(IssueError::NotFound { id: 7 })));
/// # Ok::<_, serde_json::Error>(())
/// ```
///
/// The type is an enum or a struct that implements [`std::error::Error`]. The derive implements `From<Self>` for
/// [`Error`](crate::Error), and adds `fn from_error(&Error) -> Option<Self>`. That rebuilds a 4xx variant which sends
/// all of its fields and holds no reference.
///
/// | Attribute | On | Meaning |
/// |-|-|-|
/// | `#[status(404)]` | a variant | A 4xx sends its `Display` as the message. `details` has its fields, and its name in snake case as `reason`. |
/// | `#[status(404, reason = "gone")]` | a variant | Chooses the reason. |
/// | `#[status(500)]` | a variant | A 5xx is masked, and logged with its source. |
/// | `#[status(transparent)]` | a variant | Passes on its only field: an `Error`, or anything that converts into one. |
/// | `#[serde(rename = "issueId")]` | a field | Chooses its key in `details`. |
/// | `#[serde(skip)]` | a field | Keeps it from the caller. The error's source is never sent either. |
/// | `#[api_error(rename_all = "camelCase")]` | the type | Renames all fields. |
/// | `#[api_error(crate = my_wrpc)]` | the type | Gives the path of this crate. |
pub use wrpc_macros::ApiError;

/// Declares a limit as a constant. All members and routes that name it share its bucket.
///
/// ```
/// use wrpc::{limit::Policy, policy, unit};
///
/// const AUTH: Policy = policy!(name = "auth", limit = 5, window = "60s", ban = 3, ban_for = "1h");
///
/// struct Auth;
///
/// #[unit(access = "public")]
/// impl Auth {
///     #[procedure(rate_limit(policy = AUTH))]
///     fn login(&self, user: String, password: String) {}
///
///     #[procedure(rate_limit(policy = AUTH), rate_limit(limit = 3, window = "1h", key = arg(email)))]
///     fn reset_password(&self, email: String) {}
/// }
/// ```
///
/// The options are those of `rate_limit(..)`. Here `name` is required, and nothing can depend on arguments.
///
/// | Option | Meaning |
/// |---|---|
/// | `limit = 5`, `window = "60s"` | How many calls, in how long. A number may be a constant, or a size such as `"10GB"`. |
/// | `key = "user"` | What is counted together: `"ip"` (the default), `"connection"`, `"user"`, `"session"`, `"global"`, `header("x-api-key")`, `with(function)`, `arg(email)`, `arg(form.email)`, `arg(email, with = function)`, or a list of these. |
/// | `algorithm = "fixed"` | `"sliding"` (the default), `"fixed"`, `"token_bucket"`, which takes `burst = 10`, or [`"calendar"`](crate::limit::Policy::calendar), which takes a `window` of `"1 day"`, `"1 week"` or `"1 month"`, and `time_zone = "Europe/Berlin"`. |
/// | `cost = 2` | What one call uses up: a number, a closure that names parameters (`\|ids\| ids.len()`), a function that borrows all of them, or [`"bytes"`](crate::limit::Policy::cost_bytes). [`Context::set_cost`](crate::Context::set_cost) corrects it afterwards. |
/// | `name = "login"` | Names the bucket in answers, metrics and Redis. |
/// | `limit_with = function` | Gives this caller's limit and window, from the context. |
/// | `count = "failures"` | Gives back the calls that succeed. Or a `fn(Result<(), &Error>) -> bool` that says which count. |
/// | `on_store_error = "deny"` | While the store is down: `"local"` (the default), `"allow"` or `"deny"`. |
/// | `ban = 3`, `ban_for = "1h"` | After this many refusals the answer is 403. |
/// | `penalty = "backoff"` | A refusal restarts the window (`"restart"`), or doubles the wait. |
/// | `exempt = function` | Says from the context which calls are not counted. |
/// | `wait = "2s"` | [Holds](crate::limit::Policy::wait) a call that can pass within this time, instead of refusing it. |
/// | `shadow` | Counts and reports, but refuses nothing. |
/// | `trust_key` | Lets a limit by a header, the connection or arguments be the only one of a public member, the router or a layer. |
///
/// In `rate_limit(..)`, the functions of `limit_with`, `exempt` and `with` can name parameters as a guard does:
/// `limit_with = plan_of(org)`. On a member, `rate_limit(off)` lifts the unit's rate limits and the router's default.
///
/// With `concurrency = 2` in place of `limit` and `window`, it declares a
/// [concurrency limit](crate::limit::Policy::concurrency), for `concurrency_limit(policy = ..)`:
///
/// ```
/// const EXPORTS: wrpc::limit::Policy = wrpc::policy!(name = "exports", concurrency = 2, key = "user", wait = "5s");
/// ```
#[macro_export]
macro_rules! policy {
    ($($options:tt)*) => {
        $crate::__private::policy!($crate $($options)*)
    };
}
