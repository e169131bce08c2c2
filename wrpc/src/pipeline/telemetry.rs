//! The span, metrics and log lines of a member's calls.

use std::{
    cell::Cell,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::FutureExt;
use metrics::{Counter, Histogram, IntoF64};
use tracing::{Instrument, Span, field::Empty};

use super::{Member, Output, abandonment};
use crate::{
    Context, Error, Result,
    call::MemberId,
    descriptor::{Descriptor, Kind},
    protocol::trace::{Operation, OperationSpan, TraceContext},
    util::LogThrottle,
};

/// The longest `x-request-id` that is logged.
const MAX_CALLER_ID: usize = 128;

pub(super) struct Telemetry {
    descriptor: &'static Descriptor,
    /// Metrics are registered at first use, since a recorder may be installed after `build()`.
    successes: Series,
    /// One for each code from 400 to 599.
    errors: OnceLock<Box<[Series]>>,
    is_timed: OnceLock<bool>,
    failure_log: LogThrottle,
}

/// The metrics of the calls that ended with one code.
#[derive(Default)]
struct Series {
    calls: OnceLock<Counter>,
    durations: OnceLock<Histogram>,
}

impl Telemetry {
    pub(super) fn new(descriptor: &'static Descriptor) -> Self {
        let (successes, errors, is_timed) = Default::default();
        Self { descriptor, successes, errors, is_timed, failure_log: LogThrottle::new() }
    }

    /// Counts a call that has ended, with the error that its caller got.
    #[inline]
    pub(super) fn count(&self, error: Option<&Error>) {
        let (code, series) = self.series(error);
        let method = self.descriptor.method();
        let register = || metrics::counter!("wrpc_calls_total", "method" => method, "code" => code.to_string());
        series.calls.get_or_init(register).increment(1);
    }

    fn durations(&self, error: Option<&Error>) -> &Histogram {
        let ((code, series), method) = (self.series(error), self.descriptor.method());
        series.durations.get_or_init(
            || metrics::histogram!("wrpc_call_duration_seconds", "method" => method, "code" => code.to_string()),
        )
    }

    #[inline]
    fn series(&self, error: Option<&Error>) -> (u16, &Series) {
        let Some(code) = error.map(Error::code) else { return (200, &self.successes) };
        let errors = self.errors.get_or_init(|| (400..600).map(|_| Series::default()).collect());
        (code, &errors[usize::from(code - 400)])
    }

    /// Whether a recorder takes the durations. How long a subscription stays open is no latency.
    #[inline]
    fn is_timed(&self) -> bool {
        *self.is_timed.get_or_init(|| self.descriptor.kind() != Kind::Subscription && is_live(self.durations(None)))
    }

    /// Logs an error. Refusals come in floods, so they are logged at the debug level.
    pub(super) fn log(&self, cx: &Context, error: &Error) {
        let method = self.descriptor.method();
        if !(error.is_masked() || (error.code() >= 500 && std::error::Error::source(error).is_some())) {
            // The fields are evaluated only if the line is written, so a refusal otherwise gets no id.
            return tracing::debug!(
                method,
                request_id = cx.request_id(),
                x_request_id = caller_request_id(cx),
                caller = ?cx.caller(),
                ?error,
                "call refused"
            );
        }
        let (request_id, x_request_id) = (cx.request_id(), caller_request_id(cx));
        match self.failure_log.admit(cx.clock().now()) {
            Some(unlogged) => tracing::error!(method, request_id, x_request_id, ?error, unlogged, "call failed"),
            None => tracing::debug!(method, request_id, x_request_id, ?error, "call failed"),
        }
    }
}

/// The span and the stopwatch of one call.
pub(crate) struct Observer {
    cx: Context,
    telemetry: Arc<Telemetry>,
    span: Span,
    exported: Option<OperationSpan>,
    started: Option<Duration>,
}

impl Observer {
    /// Returns `None` if no subscriber wants the call's span and no recorder its duration.
    #[inline]
    pub(crate) fn start(cx: &Context, member: &Member) -> Option<Self> {
        let method = member.descriptor.method();
        let operation = match member.descriptor.consumer() {
            Some(consumer) => Operation::Process(consumer.queue),
            None => Operation::Serve((cx.member_id() != MemberId::NOT_FOUND).then_some(method)),
        };
        let exported = OperationSpan::start(operation, || TraceContext {
            parent: cx.trace_parent().map(String::from),
            state: cx.trace_state().map(String::from),
        });
        let span = match &exported {
            Some(exported) => describe(exported, cx),
            None => debug_span(cx, method),
        };
        let started = member.telemetry.is_timed().then(|| cx.clock().now());
        (started.is_some() || !span.is_disabled()).then(|| Self {
            cx: cx.clone(),
            telemetry: Arc::clone(&member.telemetry),
            span,
            exported,
            started,
        })
    }

    /// Runs a call in its span, and ends that and the stopwatch with it.
    pub(crate) fn observe(self, call: impl Future<Output = Result<Output>>) -> impl Future<Output = Result<Output>> {
        call.instrument(self.span.clone()).inspect(|outcome| self.finish(outcome.as_ref().err()))
    }

    fn finish(self, error: Option<&Error>) {
        let Self { cx, telemetry, exported, started, .. } = self;
        let abandonment = abandonment(&cx, telemetry.descriptor);
        let error = abandonment.as_ref().or(error);
        if let Some(started) = started {
            telemetry.durations(error).record(cx.clock().now().saturating_sub(started));
        }
        if let Some(exported) = exported {
            exported.finish(error);
        }
    }
}

#[inline]
fn debug_span(cx: &Context, method: &'static str) -> Span {
    let span = tracing::debug_span!(target: "wrpc::trace", "call", method, request_id = Empty, traceparent = Empty);
    // With its `log` feature, which any dependency may turn on, `tracing` evaluates the fields of a disabled span too.
    if !span.is_disabled() {
        span.record("request_id", cx.request_id()).record("traceparent", cx.trace_parent());
    }
    span
}

fn describe(exported: &OperationSpan, cx: &Context) -> Span {
    exported.set_attribute("wrpc.transport", cx.caller().transport());
    if let Some(id) = caller_request_id(cx) {
        exported.set_attribute("x_request_id", id);
    }
    exported.span().record("request_id", cx.request_id()).clone()
}

/// The id that the caller or a proxy gave the request or handshake. It can be forged, and many calls may share it, so
/// it is logged beside the call's own id and does not replace it.
fn caller_request_id(cx: &Context) -> Option<&str> {
    cx.caller().headers().get("x-request-id")?.to_str().ok().filter(|id| id.len() <= MAX_CALLER_ID)
}

/// Whether a recorder is behind this handle. `metrics` has no way to ask, but only such a handle converts its value.
fn is_live(histogram: &Histogram) -> bool {
    struct Probe<'a>(&'a Cell<bool>);

    impl IntoF64 for Probe<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }

    let is_live = Cell::new(false);
    histogram.record_many(Probe(&is_live), 0);
    is_live.get()
}
