//! One HTTP request on a socket of its own, or bytes written by hand.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::{LOCALHOST, Served, dial, peer, soon};

/// A request, which is sent by awaiting it.
pub(crate) struct Request {
    to: SocketAddr,
    from: IpAddr,
    request: http::Request<Full<Bytes>>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

/// A call packet with the id 1.
pub(crate) fn call(method: &str, args: Value) -> Value {
    peer::call(1, method, args)
}

impl Served {
    pub(crate) fn request(&self, verb: &str, path: &str) -> Request {
        Request::new(self.address, verb, path)
    }

    pub(crate) fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub(crate) fn post(&self, path: &str) -> Request {
        self.request("POST", path)
    }

    /// Posts a call packet.
    pub(crate) fn call(&self, method: &str, args: Value) -> Request {
        self.post("/api").json(call(method, args))
    }

    /// Opens a socket and writes these bytes.
    pub(crate) async fn raw(&self, bytes: impl AsRef<[u8]>) -> Raw {
        let mut raw = Raw(dial(LOCALHOST, self.address).await);
        raw.write(bytes).await;
        raw
    }
}

impl Request {
    pub(crate) fn new(to: SocketAddr, verb: &str, path: &str) -> Self {
        let request = http::Request::builder().method(verb).uri(path).body(Full::default()).unwrap();
        Self { to, from: LOCALHOST, request }
    }

    pub(crate) fn from(mut self, address: impl Into<IpAddr>) -> Self {
        self.from = address.into();
        self
    }

    pub(crate) fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.request.headers_mut().append(name.parse::<HeaderName>().unwrap(), value);
        self
    }

    pub(crate) fn headers(self, headers: &[(&str, &str)]) -> Self {
        headers.iter().fold(self, |request, (name, value)| request.header(name, value))
    }

    pub(crate) fn json(self, value: Value) -> Self {
        self.body("application/json", value.to_string())
    }

    pub(crate) fn form(self, text: &str) -> Self {
        self.body("application/x-www-form-urlencoded", text.to_owned())
    }

    pub(crate) fn body(mut self, content_type: &str, body: impl Into<Bytes>) -> Self {
        *self.request.body_mut() = Full::new(body.into());
        self.header("content-type", content_type)
    }

    /// Sends the request on a stream that is already open.
    pub(crate) async fn over(mut self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Reply {
        self.request.headers_mut().entry(header::HOST).or_insert(self.to.to_string().parse().unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = soon(sender.send_request(self.request)).await.unwrap().into_parts();
        let body = soon(body.collect()).await.unwrap().to_bytes();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }
}

impl IntoFuture for Request {
    type Output = Reply;
    type IntoFuture = BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let stream = dial(self.from, self.to).await;
            self.over(stream).await
        })
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The error object, whether it is bare or in a callback.
    #[track_caller]
    pub(crate) fn error(&self) -> Value {
        let body = self.json();
        body.get("error").unwrap_or(&body).clone()
    }

    /// Checks the status, and that the error gives this reason and a message with these words.
    #[track_caller]
    pub(crate) fn assert_refused(&self, status: u16, reason: &str, words: &str) {
        let error = self.error();
        assert_eq!(
            (self.status, &error["code"], &error["details"]["reason"]),
            (status, &json!(status), &json!(reason)),
            "{self:?}"
        );
        assert!(error["message"].as_str().unwrap().contains(words), "no {words:?} in {error}");
    }
}

/// A socket for what a proper client would not send.
pub(crate) struct Raw(pub(crate) TcpStream);

impl Raw {
    pub(crate) async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        soon(self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// The next response, head and body, as text.
    pub(crate) async fn response(&mut self) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\r\n\r\n") {
            bytes.push(soon(self.0.read_u8()).await.unwrap());
        }
        let head = String::from_utf8(bytes).unwrap();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        soon(self.0.read_exact(&mut body)).await.unwrap();
        head + &String::from_utf8(body).unwrap()
    }

    /// All that comes until the server closes or resets the socket.
    pub(crate) async fn rest(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = soon(self.0.read_to_end(&mut bytes)).await;
        bytes
    }
}
