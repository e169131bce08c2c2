//! What callers and operators are told.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;
use wrpc::{
    Context, Error, Router,
    limit::{Decision, Header, HeaderStyle, Headers, Policy},
};

use super::{Rig, Sender, limit_headers, per_minute};
use crate::support::{counters::Counters, log::Log};

/// The headers of an allowed call, and of a refused one 15 seconds later.
async fn headers_of(headers: impl Into<Headers>) -> [Vec<String>; 2] {
    let rig =
        Rig::new(Router::builder().default_limit(per_minute(1)).limiter(|limiter| limiter.headers(headers))).await;
    [limit_headers(&rig.hit("plain/a").await), limit_headers(&rig.at(15.0).hit("plain/a").await)]
}

#[tokio::test]
async fn a_refusal_tells_one_wait_in_its_headers_message_and_details() {
    let rig = Rig::new(Router::builder().default_limit(per_minute(1))).await;
    let allowed = rig.hit("plain/a").await;
    assert_eq!(limit_headers(&allowed), ["x-ratelimit-limit: 1", "x-ratelimit-remaining: 0", "x-ratelimit-reset: 60"]);

    let refused = rig.at(45.0).hit("plain/a").await;
    let headers = ["retry-after: 15", "x-ratelimit-limit: 1", "x-ratelimit-remaining: 0", "x-ratelimit-reset: 15"];
    assert_eq!(limit_headers(&refused), headers);
    let details = json!({"reason": "rate_limited", "retryAfterMs": 15_000, "limit": 1, "policy": "default"});
    let error = json!({"message": "Rate limit exceeded, retry in 15 seconds", "code": 429, "details": details});
    assert_eq!(refused.error(), error);
    assert_eq!(rig.ws().await.call("plain/a", json!({})).await["error"], error);

    let refused = rig.at(59.999).hit("plain/a").await;
    refused.assert_refused(429, "rate_limited", "retry in 1 second");
    assert_eq!((refused.header("retry-after"), &refused.error()["details"]["retryAfterMs"]), (Some("1"), &json!(1)));
}

#[tokio::test]
async fn the_tightest_limit_shows() {
    let builder = Router::builder().ceiling_limit(per_minute(3)).default_limit(Policy::new(2, Duration::from_secs(1)));
    let rig = Rig::new(builder).await;
    for (time, limit, remaining, reset) in [(0.0, 2, 1, 1), (1.0, 3, 1, 59), (2.0, 3, 0, 58)] {
        let expected = [("limit", limit), ("remaining", remaining), ("reset", reset)];
        let expected = expected.map(|(name, value)| format!("x-ratelimit-{name}: {value}"));
        assert_eq!(limit_headers(&rig.at(time).hit("plain/a").await), expected);
    }
}

#[tokio::test]
async fn the_old_draft_drops_the_prefix() {
    let [allowed, refused] = headers_of(HeaderStyle::Draft).await;
    assert_eq!(allowed, ["ratelimit-limit: 1", "ratelimit-remaining: 0", "ratelimit-reset: 60"]);
    assert_eq!(refused, ["ratelimit-limit: 1", "ratelimit-remaining: 0", "ratelimit-reset: 45", "retry-after: 45"]);
}

#[tokio::test]
async fn the_ietf_style_lists_every_limit_and_quotes_its_name() {
    let builder = Router::builder().ceiling_limit(per_minute(9)).default_limit(per_minute(1).name(r#"a "b" \c"#));
    let rig = Rig::new(builder.limiter(|limiter| limiter.headers(HeaderStyle::Ietf))).await;
    let policies = r#"ratelimit-policy: "a \"b\" \\c";q=1;w=60, "ceiling";q=9;w=60"#;
    let allowed = [policies, r#"ratelimit: "a \"b\" \\c";r=0;t=60, "ceiling";r=8;t=60"#];
    assert_eq!(limit_headers(&rig.hit("plain/a").await), allowed);
    let refused = [policies, r#"ratelimit: "a \"b\" \\c";r=0;t=45, "ceiling";r=8;t=45"#, "retry-after: 45"];
    assert_eq!(limit_headers(&rig.at(15.0).hit("plain/a").await), refused);
}

#[tokio::test]
async fn headers_are_switched_for_allowed_and_refused_calls_separately() {
    let [allowed, refused] = headers_of(Headers::default().when_allowed([]).when_refused([Header::RetryAfter])).await;
    assert_eq!((allowed, refused), (vec![], vec!["retry-after: 45".to_owned()]));

    let headers = Headers::new(HeaderStyle::Ietf).when_allowed([Header::Remaining]).when_refused([Header::Limit]);
    let [allowed, refused] = headers_of(headers).await;
    assert_eq!(allowed, [r#"ratelimit: "default";r=0"#]);
    assert_eq!(refused, [r#"ratelimit-policy: "default";q=1;w=60"#]);
}

#[tokio::test]
async fn the_application_can_replace_the_refusal() {
    let refusal = |cx: &Context, decision: &Decision| {
        Error::new(420, format!("{} can wait {:?}", cx.descriptor().method(), decision.wait())).with_reason("calm")
    };
    let rig =
        Rig::new(Router::builder().default_limit(per_minute(1)).limiter(|limiter| limiter.refusal(refusal))).await;
    rig.hit("plain/a").await;
    let refused = rig.hit("plain/a").await;
    refused.assert_refused(420, "calm", "plain/a can wait 60s");
    assert_eq!(refused.header("retry-after"), Some("60"));
}

#[tokio::test]
async fn callbacks_hear_of_allowed_refused_and_banned_calls() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listen = |event: &'static str| {
        let heard = Arc::clone(&heard);
        move |cx: &Context, decision: &Decision| {
            let address = cx.caller().address().unwrap();
            heard.lock().unwrap().push(format!("{event} {address} {} {}", decision.policy(), decision.remaining()));
        }
    };
    let builder = Router::builder().default_limit(per_minute(2).ban(1)).limiter(|limiter| {
        limiter.on_allowed(listen("allowed")).on_refused(listen("refused")).on_banned(listen("banned"))
    });
    Rig::new(builder).await.statuses("plain/a", 4).await;
    let expected = [("allowed", 1), ("allowed", 0), ("refused", 0), ("refused", 0), ("banned", 0)];
    assert_eq!(*heard.lock().unwrap(), expected.map(|(event, left)| format!("{event} 127.0.0.1 default {left}")));
}

#[tokio::test]
async fn metrics_count_each_policys_decisions() {
    let (counters, rig) = (
        Counters::of("wrpc_limit_decisions_total"),
        Rig::new(Router::builder().default_limit(per_minute(2).ban(3))).await,
    );
    let _installed = metrics::set_default_local_recorder(&counters);
    rig.statuses("plain/a", 6).await;

    assert_eq!(
        ["allowed", "refused", "banned"].map(|outcome| counters.get(&format!("default {outcome} false"))),
        [2, 3, 1]
    );
}

#[tokio::test]
async fn a_flood_of_refusals_is_a_line_every_ten_seconds() {
    let rig = Rig::new(Router::builder().default_limit(per_minute(1))).await;
    let log = Log::capture();
    for client in (0..20).flat_map(|host| [host; 3]) {
        rig.hit("plain/a").client(&format!("192.0.2.{client}")).await;
    }
    rig.at(10.0).hit("plain/a").client("192.0.2.0").await;

    let log = log.text();
    let lines: Vec<_> = log.lines().collect();
    assert!(
        matches!(lines[..], [first, second] if first.contains("192.0.2.0") && second.contains("unlogged=39")),
        "{log}"
    );
}
