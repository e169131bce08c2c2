//! Turns an HTTP-like request into a [`Caller`], for every transport that has one. It knows no HTTP server.

mod address;
pub(crate) mod credentials;
pub(crate) mod declared;
mod forwarded;
mod origin;
pub(crate) mod relayed;
pub(crate) mod summary;

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

pub(crate) use self::origin::{Initiator, Origins, foreign_origin};
pub use self::{
    address::{ForwardingHeader, Network, Proxies},
    credentials::SessionCookie,
    origin::{InvalidOrigin, Origin},
};
use self::{declared::Declaration, summary::HeaderSummary};
use super::TokenChange;
use crate::{Caller, Result, descriptor::Route};

/// The rules by which requests are let in and their callers told apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestRules {
    pub(crate) proxies: Proxies,
    pub(crate) origins: Origins,
    pub(crate) cookie: SessionCookie,
}

/// The other end of a socket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) tls: bool,
}

/// The sender of a request that [`RequestRules::admit`] let in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Requester {
    initiator: Initiator,
    is_passive: bool,
    is_navigation: bool,
    has_origin: bool,
    address: IpAddr,
    plain_localhost: bool,
    reads_cookie: bool,
    writes_cookie: bool,
    has_credentials: bool,
    has_meta: bool,
}

impl RequestRules {
    /// Describes each setting that cannot work.
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = String> {
        self.origins.mistakes().chain(self.cookie.mistakes())
    }

    /// Lets a request in, unless a foreign page made it. Nothing may be charged for such a refusal.
    ///
    /// `takes_forms` tells whether the request is for a route that [takes](Route::cross_site_form) other sites' forms.
    pub(crate) fn admit(
        &self,
        peer: Peer,
        uri: &Uri,
        headers: &HeaderMap,
        takes_forms: impl FnOnce() -> bool,
    ) -> Result<Requester> {
        let summary = HeaderSummary::new(uri, headers, peer.tls, self.proxies.trusts(peer.address));
        let initiator = self.origins.classify(&summary, takes_forms)?;
        let (is_navigation, has_origin) = (summary.is_navigation(), summary.origin.is_some());
        Ok(Requester {
            initiator,
            is_passive: summary.is_passive(),
            is_navigation,
            has_origin,
            address: self.proxies.client(peer.address, headers),
            plain_localhost: summary.is_plain_localhost(),
            reads_cookie: matches!(initiator, Initiator::Own | Initiator::Listed),
            // A link may sign its visitor in: that is how sign-in by mail or through another site ends.
            writes_cookie: initiator != Initiator::Anyone || is_navigation && !has_origin,
            has_credentials: summary.has_credentials,
            has_meta: summary.has_meta,
        })
    }

    /// The caller of a handshake that opens a connection, with what it declares.
    ///
    /// `offers` are a WebSocket's subprotocols. A token among them ranks below `Authorization` and above the cookie.
    pub(crate) fn connecting(
        &self,
        requester: Requester,
        uri: &Uri,
        headers: &HeaderMap,
        offers: &[&str],
    ) -> Result<Caller> {
        if requester.initiator == Initiator::Link {
            return Err(foreign_origin(None));
        }
        let declaration = Declaration { query: uri.query().unwrap_or_default(), offers };
        let mut headers = copy_for_connection(headers);
        declaration.add_headers(&mut headers, &self.proxies.header.name())?;
        let mut meta = declaration.meta()?;
        meta.extend(declared::meta_in_headers(&headers)?);
        let caller = self.with_credentials(requester, &headers, declaration.token());
        Ok(caller.with_meta(meta).with_headers(headers))
    }

    /// The caller of a request that stands alone.
    #[inline]
    pub(crate) fn caller(&self, requester: Requester, headers: HeaderMap) -> Result<Caller> {
        let mut caller = if requester.has_credentials {
            self.with_credentials(requester, &headers, None)
        } else {
            requester.anonymous()
        };
        if requester.has_meta {
            caller = caller.with_meta(declared::meta_in_headers(&headers)?);
        }
        Ok(caller.with_headers(headers))
    }

    /// Adds the `Set-Cookie` for a sign-in or sign-out to an answer's headers.
    pub(crate) fn set_cookie(&self, requester: Requester, change: &TokenChange, headers: &mut HeaderMap) {
        if requester.writes_cookie {
            self.cookie.write(change, requester.plain_localhost, headers);
        }
    }

    fn with_credentials(&self, requester: Requester, headers: &HeaderMap, offered: Option<&str>) -> Caller {
        let caller = requester.anonymous();
        match credentials::bearer(headers).or(offered) {
            Some(token) => caller.with_token(token),
            None if requester.reads_cookie => self.cookie.add_tokens(caller, headers),
            None => caller,
        }
    }
}

impl Requester {
    pub(crate) fn initiator(self) -> Initiator {
        self.initiator
    }

    /// Whether a browser loaded the URL with no script asking for it.
    pub(crate) fn is_passive(self) -> bool {
        self.is_passive
    }

    /// A caller with the address alone, which is charged for a request whose headers cannot be read.
    pub(crate) fn anonymous(self) -> Caller {
        Caller::from_address(self.address)
    }

    /// The same requester, with what a route grants to a visitor who arrives from another site.
    #[inline]
    pub(crate) fn arriving_at(mut self, route: impl FnOnce() -> Option<Route>) -> Self {
        if let Some(route) = (self.is_navigation && !self.reads_cookie).then(route).flatten() {
            // A link sends no `Origin`, and over plain HTTP nothing else tells it from a script's request.
            self.reads_cookie = route.cross_site_session && !self.has_origin;
            self.writes_cookie |= route.cross_site_form;
        }
        self
    }

    /// The same requester, whose cookie is neither read nor set.
    pub(crate) fn without_cookie(self) -> Self {
        Self { reads_cookie: false, writes_cookie: false, ..self }
    }
}

/// A copy that holds only what a connection needs. The values of a parsed request point into the server's read
/// buffer, and would keep all of it for as long as the connection lives.
fn copy_for_connection(headers: &HeaderMap) -> HeaderMap {
    let is_handshake_header =
        |name: &str| matches!(name, "connection" | "upgrade") || name.starts_with("sec-websocket-");
    let kept = headers.iter().filter(|(name, _)| !is_handshake_header(name.as_str()));
    let copy = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    let copies: Vec<_> = kept.filter_map(copy).collect();
    let mut headers = HeaderMap::with_capacity(copies.len());
    copies.into_iter().for_each(|(name, value)| _ = headers.append(name, value));
    headers
}
