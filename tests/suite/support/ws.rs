//! A WebSocket that sends and receives JSON.

use std::net::{IpAddr, SocketAddr};

use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderName};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, Message, client::IntoClientRequest},
};

use super::{
    LOCALHOST, Served, dial,
    http::{Reply, call},
    soon,
};

#[derive(Debug)]
pub(crate) struct Ws {
    pub(crate) stream: WebSocketStream<TcpStream>,
    /// Those of the handshake's answer.
    pub(crate) headers: HeaderMap,
}

impl Served {
    pub(crate) async fn ws(&self) -> Ws {
        self.ws_with("/api", &[]).await.unwrap()
    }

    pub(crate) async fn ws_with(&self, path: &str, headers: &[(&str, &str)]) -> Result<Ws, Box<Reply>> {
        Ws::open(LOCALHOST, self.address, path, headers).await
    }
}

impl Ws {
    /// Opens a WebSocket, or gives the answer that refused it.
    pub(crate) async fn open(
        from: IpAddr,
        to: SocketAddr,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Self, Box<Reply>> {
        let mut request = format!("ws://{to}{path}").into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        match soon(tokio_tungstenite::client_async(request, dial(from, to).await)).await {
            Ok((stream, answer)) => Ok(Self { stream, headers: answer.into_parts().0.headers }),
            Err(tungstenite::Error::Http(answer)) => {
                let (head, body) = answer.into_parts();
                Err(Box::new(Reply {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body: body.unwrap_or_default().into(),
                }))
            }
            Err(error) => panic!("the handshake failed: {error}"),
        }
    }

    pub(crate) async fn send(&mut self, packet: Value) {
        self.send_message(packet.to_string()).await;
    }

    pub(crate) async fn send_message(&mut self, message: impl Into<Message>) {
        soon(self.stream.send(message.into())).await.unwrap();
    }

    /// The next packet.
    pub(crate) async fn receive(&mut self) -> Value {
        match self.message().await {
            Message::Text(text) => serde_json::from_str(&text).unwrap(),
            other => panic!("expected a packet, got {other:?}"),
        }
    }

    /// Sends a call and gives the next packet.
    pub(crate) async fn call(&mut self, method: &str, args: Value) -> Value {
        self.send(call(method, args)).await;
        self.receive().await
    }

    /// The code of the close frame, which must come next.
    pub(crate) async fn close_code(&mut self) -> u16 {
        match self.message().await {
            Message::Close(Some(frame)) => frame.code.into(),
            other => panic!("expected a close frame, got {other:?}"),
        }
    }

    async fn message(&mut self) -> Message {
        loop {
            match soon(self.stream.next()).await.expect("the socket ended").unwrap() {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return message,
            }
        }
    }
}
