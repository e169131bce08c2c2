//! What the console sees of a limiter, and what it does to it.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Algorithm, Limit, Limiter, Override,
    changes::{Change, Effect, invalid, unix_millis},
    identity::{Counted, MAX_TEXT, shorten},
    keys::KeyInputs,
    registry::{Registered, duration},
};
use crate::{Context, Result};

/// The name of the limit on the console's own calls.
pub(crate) const CONSOLE_POLICY: &str = "wrpc-console";

const LOG_TABLE: &str = "log";
const MAX_LOGGED: usize = 100;
const KEEP_LOGGED: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const MAX_LISTED: usize = 100;

/// Something that an operator does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Action {
    verb: Verb,
    policy: Option<String>,
    caller: Option<Counted>,
    #[serde(default, with = "duration")]
    expiry: Option<Duration>,
    #[serde(default)]
    note: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Verb {
    Set(Effect),
    Lift(Effect),
    Reset,
}

#[derive(Serialize, Deserialize)]
struct Logged {
    id: String,
    at: u64,
    by: Option<String>,
    action: Action,
}

impl Limiter {
    /// Everything that the page shows. Of the changes, it has the latest that mention `search`.
    pub(crate) async fn overview(&self, search: &str) -> Value {
        let (core, started) = (&self.0, Instant::now());
        let (others, log) = tokio::join!(core.watch_nodes(), core.read::<Logged>(LOG_TABLE, 0));
        let store = json!({
            "isShared": core.stores.is_shared(),
            "latencyMs": started.elapsed().as_secs_f64() * 1000.0,
            "error": others.as_ref().err().map(ToString::to_string),
        });
        let nodes: Vec<_> = [core.report()].into_iter().chain(others.unwrap_or_default()).collect();

        let (now, search) = (unix_millis(core.clock.wall()), search.trim().to_lowercase());
        let mentions = |change: &Change| {
            let label = change.caller.as_ref().map(|caller| &caller.label);
            let texts = [change.policy.as_ref(), label, change.by.as_ref(), Some(&change.note)];
            search.is_empty() || texts.into_iter().flatten().any(|text| text.to_lowercase().contains(&search))
        };
        let (changes, change_count) = core.changes.list(now, MAX_LISTED, mentions);
        let (overrides, _) = core.changes.list(now, usize::MAX, |change| change.caller.is_none());
        let limits = core.registry.all().into_iter().filter(|limit| &*limit.buckets.name != CONSOLE_POLICY);
        json!({
            "now": now,
            "second": unix_millis(SystemTime::now()) / 1000,
            "store": store,
            "nodes": nodes,
            "policies": limits.map(|limit| describe(&limit, &overrides)).collect::<Vec<_>>(),
            "changes": changes,
            "changeCount": change_count,
            "log": log.ok().map(|(_, log)| log),
        })
    }

    /// Does `action` for the operator who makes the call `cx`, and logs it.
    pub(crate) async fn act(&self, cx: &Context, action: Action) -> Result<()> {
        let by = KeyInputs::of(cx, &Default::default()).shown_user().map(|user| shorten(&user, MAX_TEXT));
        let texts = [action.policy.as_ref(), action.caller.as_ref().map(|it| &it.label), Some(&action.note)];
        if texts.into_iter().flatten().any(|text| text.chars().count() > MAX_TEXT) {
            return Err(invalid(format!("a note, name or label has at most {MAX_TEXT} characters")));
        }
        let Action { verb, policy, caller, expiry, note } = action.clone();
        let (effect, expiry) = match verb {
            Verb::Set(_) if expiry == Some(Duration::ZERO) => return Err(invalid("the expiry is zero".into())),
            Verb::Set(effect) => (effect, expiry),
            Verb::Lift(effect) => (effect, Some(Duration::ZERO)),
            Verb::Reset => {
                let both = policy.zip(caller);
                let (policy, caller) = both.ok_or_else(|| invalid("a reset needs a policy and a caller".into()))?;
                self.operated(&policy)?.reset_whole(caller.id).await?;
                tracing::info!(policy, caller = caller.label, by, note, "a rate limit was reset");
                return self.log(by, action).await;
            }
        };
        if let Some(policy) = policy.as_ref().filter(|_| matches!(verb, Verb::Set(_))) {
            self.operated(policy)?;
        }
        self.change(Change { by: by.clone(), note, ..self.draft(policy, caller, effect, expiry)? }).await?;
        self.log(by, action).await
    }

    /// The limit of this name, as the console may use it.
    pub(crate) fn operated(&self, name: &str) -> Result<Limit> {
        let limit = self.limit_named(name).ok().filter(|_| name != CONSOLE_POLICY);
        limit.ok_or_else(|| invalid(format!("this node has no limit named {name:?}")))
    }

    /// Adds to the list of actions that the page shows, and drops the oldest beyond its bound.
    async fn log(&self, by: Option<String>, action: Action) -> Result<()> {
        let id = format!("{:016x}", getrandom::u64().unwrap_or_default());
        let logged = Logged { id, at: unix_millis(self.0.clock.wall()), by, action };
        let append = async {
            self.0.put(LOG_TABLE, &logged.id, &logged, Some(KEEP_LOGGED)).await?;
            for old in self.0.read::<Logged>(LOG_TABLE, 0).await?.1.iter().rev().skip(MAX_LOGGED) {
                self.0.put(LOG_TABLE, &old.id, old, Some(Duration::ZERO)).await?;
            }
            Ok::<_, super::StoreError>(())
        };
        // The action has been done and is in the process's log, so it must not be reported as failed.
        if let Err(error) = append.await {
            tracing::warn!(%error, "an action is missing from the console's list");
        }
        Ok(())
    }
}

fn describe(limit: &Registered, overrides: &[Change]) -> Value {
    let (name, declared) = (&*limit.buckets.name, limit.policy);
    let change = overrides.iter().find(|change| change.policy.as_deref() == Some(name));
    let policy = match change {
        Some(Change { effect: Effect::Override(numbers), .. }) => numbers.apply(declared),
        _ => declared,
    };
    // The numbers that can be overridden, as they are declared.
    let rule = declared.rule;
    let numbers = Override {
        limit: Some(rule.limit_u64()),
        window: (!declared.is_concurrency).then(|| rule.window()),
        burst: (rule.algorithm() == Algorithm::TokenBucket).then(|| rule.capacity_u64()),
        ban: rule.ban(),
        ban_for: rule.ban_for(),
        shadow: Some(declared.shadow),
    };
    json!({
        "name": name,
        "summary": policy.to_string(),
        "declared": declared.to_string(),
        "isShadow": policy.shadow,
        "hasQuotas": policy.limit_with.is_some(),
        "numbers": numbers,
        "fields": super::search::fields(&policy),
        "change": change,
    })
}
