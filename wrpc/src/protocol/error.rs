//! The error that a caller receives.

use std::{borrow::Cow, convert::Infallible, fmt, iter::successors, sync::OnceLock};

use http::StatusCode;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// What handlers and hooks return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed: a code, a message and perhaps details.
///
/// Codes are [HTTP statuses](Self::status). The message and details of a 4xx reach the caller. A 5xx is logged with
/// its cause, and the caller sees only the reason phrase unless the error is [exposed](Self::expose).
///
/// ```
/// use wrpc::{Error, ResultExt};
///
/// let taken = Error::new(409, "That name is taken").with_reason("name_taken");
/// assert_eq!(taken.reason(), Some("name_taken"));
///
/// let failed = "x".parse::<u8>().or_internal().unwrap_err();
/// assert_eq!(serde_json::to_string(&failed)?, r#"{"message":"Internal Server Error","code":500}"#);
/// # Ok::<_, serde_json::Error>(())
/// ```
///
/// An application's own error type chooses its codes with [`#[derive(ApiError)]`](crate::ApiError).
///
/// `?` makes a masked 500 of a `Box<dyn std::error::Error>` and, with the feature `anyhow`, of an `anyhow::Error`. If
/// that holds a 4xx `Error` that was made in this process, the 4xx is kept. An upstream's refusal is not.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    code: u16,
    message: Cow<'static, str>,
    details: Option<Details>,
    cause: Option<std::sync::Arc<dyn std::error::Error + Send + Sync>>,
    exposed: bool,
    request_id: Option<Box<str>>,
    /// It is another server's or a peer's answer to this process, and so says nothing about this process's caller.
    from_upstream: bool,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Details {
    Json(Value),
    /// Refusals come in floods, so their details become a `Value` only on demand.
    Refusal {
        reason: &'static str,
        #[serde(flatten)]
        limited: Option<LimitDetails>,
        #[serde(rename = "retryAfterMs", skip_serializing_if = "Option::is_none")]
        bound_retry_ms: Option<u32>,
        #[serde(skip)]
        json: OnceLock<Value>,
    },
}

/// What a rate limit's refusal tells besides its reason.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LimitDetails {
    pub(crate) retry_after_ms: u64,
    pub(crate) limit: u64,
    pub(crate) policy: Box<str>,
}

impl Error {
    /// An error with this code. A code outside 400 to 599 would read as a success over HTTP, and becomes 500.
    pub fn new(code: u16, message: impl Into<Cow<'static, str>>) -> Self {
        let code = if (400..600).contains(&code) { code } else { 500 };
        Self(Box::new(Inner {
            code,
            message: message.into(),
            details: None,
            cause: None,
            exposed: false,
            request_id: None,
            from_upstream: false,
        }))
    }

    /// A 500 whose cause is logged and never shown to the caller.
    pub fn internal(cause: impl Into<Cause>) -> Self {
        Self::new(500, "Internal Server Error").with_cause(cause)
    }

    /// One of the framework's own refusals, which say nothing secret.
    pub(crate) fn refusal(code: u16, reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(code, message).with_refusal_details(reason, None).expose()
    }

    /// The refusal of a bound. Nobody knows when there will be room again, so it always names the same short wait.
    pub(crate) fn retry_later(code: u16, reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        let mut error = Self::new(code, message).expose();
        error.0.details =
            Some(Details::Refusal { reason, limited: None, bound_retry_ms: Some(1000), json: OnceLock::new() });
        error
    }

    /// The `Retry-After` of a bound's refusal, in seconds. The limiter writes its own.
    pub(crate) fn retry_after(&self) -> Option<u32> {
        let Some(Details::Refusal { bound_retry_ms, .. }) = self.0.details else { return None };
        bound_retry_ms.map(|wait| wait.div_ceil(1000))
    }

    pub(crate) fn with_refusal_details(mut self, reason: &'static str, limited: Option<LimitDetails>) -> Self {
        self.0.details = Some(Details::Refusal { reason, limited, bound_retry_ms: None, json: OnceLock::new() });
        self
    }

    /// Sets the details.
    #[must_use]
    pub fn with_details(mut self, details: impl Serialize) -> Self {
        match serde_json::to_value(details) {
            Ok(details) => self.0.details = Some(Details::Json(details)),
            Err(error) => return Self::internal(format!("the details of \"{self}\" are not JSON: {error}")),
        }
        self
    }

    /// Sets `details.reason`, a stable word that clients can match on. Details that are not an object are replaced.
    #[must_use]
    pub fn with_reason(mut self, reason: &str) -> Self {
        let mut details = self.details().and_then(Value::as_object).cloned().unwrap_or_default();
        details.insert("reason".into(), reason.into());
        self.0.details = Some(Details::Json(details.into()));
        self
    }

    /// Sets the cause, which is logged with a 5xx and never sent.
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<Cause>) -> Self {
        self.0.cause = Some(cause.into().into());
        self
    }

    /// Lets the caller see the message and details of a 5xx.
    #[must_use]
    pub fn expose(mut self) -> Self {
        self.0.exposed = true;
        self
    }

    /// The code, from 400 to 599.
    pub fn code(&self) -> u16 {
        self.0.code
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The details.
    pub fn details(&self) -> Option<&Value> {
        self.0.details.as_ref().map(|details| match details {
            Details::Json(json) => json,
            Details::Refusal { json, .. } => json.get_or_init(|| serde_json::json!(details)),
        })
    }

    /// `details.reason`. The framework's own refusals have one.
    pub fn reason(&self) -> Option<&str> {
        match self.0.details.as_ref()? {
            Details::Json(json) => json.get("reason")?.as_str(),
            Details::Refusal { reason, .. } => Some(reason),
        }
    }

    /// The [id of the call](crate::Context::request_id) in the server's logs and traces, for a user to quote.
    ///
    /// The answer to a call that failed always has one. A refusal has one if it was logged or traced.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    pub(crate) fn with_request_id(mut self, id: Option<Box<str>>) -> Self {
        self.0.request_id = id;
        self
    }

    /// The HTTP status to answer with. It is the code, unless a browser would resend the request or hide the answer:
    /// 407, 421 and 425 become 400, and 408 becomes 504 for any request that did arrive in time.
    ///
    /// ```
    /// assert_eq!(wrpc::Error::new(409, "That name is taken").status(), 409);
    /// assert_eq!(wrpc::Error::new(408, "The payment service is slow").status(), 504);
    /// ```
    pub fn status(&self) -> StatusCode {
        match self.0.details {
            // Only this server's own refusal matches, and not an upstream's that a handler passes on.
            Some(Details::Refusal { reason: "body_timeout", .. }) => StatusCode::REQUEST_TIMEOUT,
            _ => StatusCode::from_u16(self.0.code).map_or(StatusCode::INTERNAL_SERVER_ERROR, final_status),
        }
    }

    /// The standard reason phrase of the code, if it has one.
    pub(crate) fn phrase(&self) -> Option<&'static str> {
        StatusCode::from_u16(self.0.code).ok()?.canonical_reason()
    }

    /// Whether the caller is told less than the error holds, so that the log has to tell the rest.
    pub(crate) fn is_masked(&self) -> bool {
        self.0.code >= 500 && !self.0.exposed
    }

    /// Marks the error as an answer that this process received.
    pub(crate) fn received(mut self) -> Self {
        self.0.from_upstream = true;
        self
    }

    /// Whether this is certainly a 4xx that this process means for its caller.
    fn is_own_refusal(&self) -> bool {
        match self.0.details {
            _ if self.0.from_upstream => false,
            // The client makes some of the others too, such as `timeout` and `too_large`, for its calls to an upstream.
            Some(Details::Refusal { .. }) => matches!(self.0.code, 403 | 429),
            _ => self.0.code < 500,
        }
    }

    /// Returns the cause, the cause of that, and so on.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        successors(std::error::Error::source(self), |cause| cause.source())
    }
}

/// The status to send in place of `wanted`, so that a client takes the answer as final and hands it to its caller.
pub(crate) fn final_status(wanted: StatusCode) -> StatusCode {
    match wanted.as_u16() {
        // An interim status promises another answer.
        ..200 => StatusCode::OK,
        // Browsers take this to mean that nothing ran, and resend even a POST.
        408 => StatusCode::GATEWAY_TIMEOUT,
        // They also resend after 421 and 425, and turn a 407 into a network error.
        407 | 421 | 425 => StatusCode::BAD_REQUEST,
        _ => wanted,
    }
}

#[derive(Serialize, Deserialize)]
struct ErrorObject<Message, Details> {
    message: Message,
    code: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
    #[serde(rename = "requestId", skip_serializing_if = "Option::is_none")]
    request_id: Option<Message>,
}

/// Writes what the caller may see.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, details) = match self.is_masked() {
            true => (self.phrase().unwrap_or("Internal Server Error"), None),
            false => (self.message(), self.0.details.as_ref()),
        };
        ErrorObject { message, code: self.code(), details, request_id: self.request_id() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = ErrorObject::<String, Value>::deserialize(deserializer)?;
        let mut error = Self::new(object.code, object.message).received();
        error.0.details = object.details.map(Details::Json);
        Ok(error.with_request_id(object.request_id.map(Box::from)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.0.message, self.0.code)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { code, message, cause, .. } = &*self.0;
        let mut fields = f.debug_struct("Error");
        fields.field("code", code).field("message", message);
        if let Some(details) = self.details() {
            fields.field("details", &format_args!("{details}"));
        }
        if let Some(cause) = cause {
            fields.field("cause", cause);
        }
        if let Some(request_id) = self.request_id() {
            fields.field("request_id", &request_id);
        }
        fields.finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Cause) -> Self {
        own_refusal(error.downcast_ref()).unwrap_or_else(|| Self::internal(error))
    }
}

impl From<Box<dyn std::error::Error>> for Error {
    fn from(error: Box<dyn std::error::Error>) -> Self {
        match error.downcast::<Self>() {
            Ok(error) => Self::from(error as Cause),
            // It cannot move to another thread, so only its text is kept.
            Err(error) => {
                let texts: Vec<_> =
                    successors(Some(&*error), |error| error.source()).map(ToString::to_string).collect();
                Self::internal(texts.join(": "))
            }
        }
    }
}

#[cfg(feature = "anyhow")]
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        // Unlike `into`, this conversion lets the cause be downcast to the type that it had.
        own_refusal(error.downcast_ref())
            .unwrap_or_else(|| Self::internal(error.reallocate_into_boxed_dyn_error_without_backtrace()))
    }
}

fn own_refusal(error: Option<&Error>) -> Option<Error> {
    error.filter(|error| error.is_own_refusal()).cloned()
}

/// Turns a foreign error into a 500: `db.find(id).await.or_internal()?`.
pub trait ResultExt<T> {
    /// Wraps the error with [`Error::internal`].
    fn or_internal(self) -> Result<T>;
}

impl<T, E: Into<Cause>> ResultExt<T> for Result<T, E> {
    fn or_internal(self) -> Result<T> {
        self.map_err(Error::internal)
    }
}
