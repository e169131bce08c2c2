//! What a client presents, and what it accepts.

use std::{fmt, sync::Arc};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::error::misconfigured;
use crate::{Result, protocol::Capabilities};

/// What a [`Dial`](super::Dial) presents to the server, and what it accepts from it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Headers of the handshake, or of every request.
    pub headers: HeaderMap,
    /// The connection's `meta`.
    pub meta: Map<String, Value>,
    /// The DER certificates to trust. If there are none, the system's are trusted.
    pub roots: Vec<Vec<u8>>,
    /// The largest message to accept.
    pub message_bytes: usize,
    /// What to offer on a transport that has binary messages: by default nothing, and all that it reads for a client.
    pub capabilities: Capabilities,
    token: Arc<Mutex<Option<String>>>,
}

impl Default for Options {
    fn default() -> Self {
        let (headers, meta, roots, token) = Default::default();
        Self {
            headers,
            meta,
            roots,
            token,
            message_bytes: crate::protocol::MESSAGE_BYTES,
            capabilities: Capabilities::NONE,
        }
    }
}

impl Options {
    /// Those that a client starts with.
    pub(in crate::client) fn of_client() -> Self {
        Self { capabilities: Capabilities::ALL, ..Self::default() }
    }

    /// The token to present now. It changes at a sign-in, so a stateless wire reads it for each request.
    pub fn token(&self) -> Option<String> {
        self.token.lock().clone()
    }

    /// The offer on a transport that has binary messages.
    pub(super) fn offer(&self) -> Capabilities {
        self.capabilities | Capabilities::BINARY
    }

    /// Replaces the token, here and in every clone.
    pub fn set_token(&self, token: Option<String>) {
        *self.token.lock() = token;
    }

    /// [`headers`](Self::headers), with the token as `Authorization` and the meta as `x-wrpc-meta`.
    pub fn all_headers(&self) -> Result<HeaderMap> {
        let mut headers = self.headers.clone();
        if let Some(token) = self.token() {
            let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| misconfigured("the token holds characters that a header cannot"))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        if !self.meta.is_empty() {
            let json = serde_json::to_string(&self.meta).map_err(misconfigured)?;
            let encoded = percent_encoding::utf8_percent_encode(&json, percent_encoding::NON_ALPHANUMERIC);
            headers.insert("x-wrpc-meta", encoded.to_string().try_into().map_err(misconfigured)?);
        }
        Ok(headers)
    }

    /// A TLS configuration that trusts [`roots`](Self::roots), with no ALPN set.
    #[cfg(feature = "client")]
    pub fn tls(&self) -> Result<rustls::ClientConfig> {
        static SYSTEM: std::sync::LazyLock<Arc<rustls::RootCertStore>> = std::sync::LazyLock::new(|| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        });
        let mut own = rustls::RootCertStore::empty();
        for root in &self.roots {
            own.add(root[..].into()).map_err(|error| misconfigured(format_args!("a root certificate: {error}")))?;
        }
        tls(if own.is_empty() { Arc::clone(&SYSTEM) } else { Arc::new(own) })
    }
}

#[cfg(feature = "client")]
pub(super) fn tls(roots: Arc<rustls::RootCertStore>) -> Result<rustls::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(crate::util::crypto::provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(misconfigured)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Leaves out the token and the headers' values, which may be secrets.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("headers", &self.headers.keys().collect::<Vec<_>>())
            .field("meta", &self.meta)
            .field("message_bytes", &self.message_bytes)
            .field("capabilities", &self.capabilities)
            .finish_non_exhaustive()
    }
}
