//! wrpc inside an existing axum application, whose request extensions reach the handlers.
//!
//! ```sh
//! cargo run -p wrpc-examples --bin in_axum
//! curl 127.0.0.1:8000/ 127.0.0.1:8000/api/region
//! ```

use std::net::SocketAddr;

use axum::{Extension, routing::get};
use wrpc::{Context, Router, Server, unit};

#[derive(Clone)]
struct Region(&'static str);

struct Site;

#[unit]
impl Site {
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"), http = "GET /region")]
    fn region(&self, cx: &Context) -> Option<&'static str> {
        cx.get::<Region>().map(|region| region.0)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (api, handle) = Server::new(Router::builder().unit(Site).build()?).into_axum();
    let app =
        axum::Router::new().route("/", get("The application's own page\n")).merge(api).layer(Extension(Region("eu")));

    // Limits count by address, so the application has to pass addresses on.
    axum::serve(wrpc_examples::listen().await?, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(async move {
            let _ = tokio::signal::ctrl_c().await;
            handle.shutdown().await;
        })
        .await?;
    Ok(())
}
