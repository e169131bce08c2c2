//! The limiter's console: a page, and the unit behind it.

mod page;

use std::time::Duration;

use futures_util::{Stream, stream};
use serde_json::Value;

use crate::{
    Context, Result, RouterBuilder,
    connection::check_role,
    limit::{Action, CONSOLE_POLICY, Counted, Policy},
    unit,
};

const OWN_LIMIT: Policy = Policy::new(1200, Duration::from_secs(60)).name(CONSOLE_POLICY);
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

impl RouterBuilder {
    /// Serves the limiter's console at `/api/console`, to sessions that have `role`.
    ///
    /// The console plots what each policy allows and refuses, and shows the store's health and who is being limited, on
    /// every node that shares the store. It looks up a caller, and makes the [changes](crate::limit::Limit::ban) that
    /// code can. Each action is logged with its operator, and the page lists the latest 100.
    ///
    /// The page itself is public and holds no data. It uses the session's cookie, or a token that the operator pastes.
    /// Its unit is called `console`, and has the limit `wrpc-console`. No change made at run time applies to that unit,
    /// so operators cannot lock themselves out of it.
    ///
    /// It shows addresses and users. Of a header it shows and stores at most the last four characters, and of an
    /// argument or a function's value only a fingerprint.
    ///
    /// ```
    /// let router = wrpc::Router::builder().console("operator").build()?;
    /// # Ok::<_, wrpc::BuildError>(())
    /// ```
    pub fn console(self, role: impl Into<String>) -> Self {
        self.limiter(|limiter| limiter.with_console()).unit(Console { role: role.into() })
    }
}

struct Console {
    role: String,
}

/// The console of the rate limiter.
#[unit(crate = crate, rate_limit(policy = OWN_LIMIT))]
impl Console {
    #[procedure(access = "public", http = "GET /console")]
    fn page(&self, cx: &Context) -> &'static str {
        page::serve(cx)
    }

    #[subscription(http = "POST /console/watch", guard = is_operator, max_open = 64)]
    fn watch(&self, cx: &Context, #[garde(length(max = 1024))] search: String) -> impl Stream<Item = Result<Value>> {
        stream::unfold((search, Duration::ZERO), move |(search, pause)| async move {
            tokio::time::sleep(pause).await;
            // The role is not the member's own, so nothing else ends the stream when a token loses it.
            let overview = match is_operator(cx) {
                Ok(()) => Ok(cx.limiter().overview(&search).await),
                Err(error) => Err(error),
            };
            Some((overview, (search, REFRESH_INTERVAL)))
        })
    }

    #[procedure(guard = is_operator)]
    async fn find(&self, cx: &Context, policy: String, values: Vec<String>) -> Result<Vec<Counted>> {
        cx.limiter().operated(&policy)?.find(&values).await
    }

    #[procedure(guard = is_operator)]
    async fn inspect(&self, cx: &Context, policy: String, caller: Counted) -> Result<Value> {
        cx.limiter().operated(&policy)?.inspect(&caller).await
    }

    #[procedure(guard = is_operator)]
    async fn act(&self, cx: &Context, action: Action) -> Result<()> {
        // An operator who hangs up must not leave an action done and not logged.
        let cx = cx.clone();
        tokio::spawn(async move { cx.limiter().act(&cx, action).await }).await.map_err(crate::Error::internal)?
    }
}

fn is_operator(cx: &Context) -> Result<()> {
    check_role(Some(&cx.state::<Console>()?.role), &cx.require_session()?)
}
