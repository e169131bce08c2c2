//! One behavioural suite, run on every transport that can carry each part, and the limits that they share.

mod behaviour;
pub(crate) mod lab;
mod pairs;
pub(crate) mod stage;

use stage::Transport;

/// A module of tests for each transport.
macro_rules! suite {
    (stateless: $($name:ident $transport:ident),*; persistent: $($live:ident $persistent:ident),*;) => {
        pub(crate) const STATELESS: &[Transport] = &[$(Transport::$transport),*];
        pub(crate) const PERSISTENT: &[Transport] = &[$(Transport::$persistent),*];
        $(mod $name {
            suite!(@calls $transport);
            suite!(@tests $transport: what_needs_a_connection_is_refused);
        })*
        $(mod $live {
            suite!(@calls $persistent);
            suite!(@tests $persistent:
                a_dropped_call_is_cancelled events_go_both_ways asks_are_answered lossy_events_go_both_ways
                subscriptions_deliver_and_end a_reader_that_stops_pauses_its_subscription
                a_session_started_on_a_connection_lives_and_ends_there a_disconnect_frees_everything
                an_oversize_message_ends_at_most_its_own_connection);
        })*
    };
    (@calls $transport:ident) => {
        suite!(@tests $transport:
            calls_of_any_size_come_back_whole errors_keep_their_codes bad_packets_are_refused_one_by_one
            a_batch_meets_the_limit_call_by_call a_token_restores_its_session a_reconnect_restores_no_quota
            an_open_call_holds_a_lease a_held_call_holds_up_no_other shutdown_answers_accepted_calls);
    };
    (@tests $transport:ident: $($test:ident)*) => {$(
        #[tokio::test]
        async fn $test() {
            let stage = super::stage::Stage::start(&[super::Transport::$transport]).await;
            crate::support::soon(super::behaviour::$test(&stage, super::Transport::$transport)).await;
        }
    )*};
}

suite! {
    stateless: http Http, nats_stateless NatsStateless;
    persistent: port Port, ws WebSocket, sse Sse, webtransport WebTransport, webrtc WebRtc, nats_session NatsSession;
}
