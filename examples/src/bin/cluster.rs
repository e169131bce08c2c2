//! A chat that runs as two nodes, or more. Limits, sessions and rooms are the same on whichever a client reaches.
//!
//! ```sh
//! redis-server --bind 127.0.0.1 --save '' &
//! cargo run -p wrpc-examples --bin cluster -- --listen 127.0.0.1:8001 &
//! cargo run -p wrpc-examples --bin cluster -- --listen 127.0.0.1:8002 &
//! token=$(curl -s 127.0.0.1:8001/api/enter -d name=Ada | tr -d '"')
//! curl -i 127.0.0.1:8002/api/say -H "authorization: Bearer $token" -d text=Hello
//! ```
//!
//! `REDIS_URL` names another Redis.

use wrpc::{Context, Identity, Result, Router, Server, unit};

struct Chat;

#[unit(emits(said = String))]
impl Chat {
    /// Anyone may take any name here. A real application checks a password first.
    #[procedure(access = "public", rate_limit(limit = 10, window = "1m"), http = "POST /enter")]
    async fn enter(&self, cx: &Context, name: String) -> Result<String> {
        cx.sign_in(Identity::new(name)).await
    }

    #[procedure]
    fn listen(&self, cx: &Context) -> Result<bool> {
        cx.join("lobby")
    }

    #[procedure(rate_limit(limit = 3, window = "1m", key = "user"), http = "POST /say")]
    fn say(&self, cx: &Context, text: &str) -> Result<()> {
        cx.rooms().to("lobby").emit(Self::SAID, format!("{}: {text}", cx.require_session()?.user()))?;
        Ok(())
    }

    /// Signs the caller out on every device and node.
    #[procedure(http = "POST /leave")]
    async fn leave(&self, cx: &Context) -> Result<()> {
        cx.router().sessions().end_user(cx.require_session()?.user()).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1:6379".into());
    let router = Router::builder().unit(Chat).redis(&url, "chat").await?.build()?;
    Server::new(router).serve(wrpc_examples::listen().await?).await?;
    Ok(())
}
