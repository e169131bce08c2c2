//! Reads the options, builds the front end if need be, and serves the workspace.

mod front_end;

use std::{error::Error, net::SocketAddr, path::PathBuf};

use axum::{http::header, middleware::map_response, response::Response};
use wrpc::Server;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'none'";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let home = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let mut options = pico_args::Arguments::from_env();
    let listen = options.opt_value_from_str("--listen")?.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8000)));
    let data = options.opt_value_from_str("--data")?.unwrap_or(home.join("data"));
    let dist = options.opt_value_from_str::<_, PathBuf>("--dist")?;
    let proxies = options.values_from_str("--trust-proxy")?;
    if let Some(unknown) = options.finish().first() {
        return Err(format!("{} is none of --listen, --data, --dist and --trust-proxy", unknown.display()).into());
    }

    let dist = dist.map_or_else(|| front_end::build(&home.join("web")), Ok)?;
    let router = workspace::router(&data, std::env::var("REDIS_URL").ok().as_deref()).await?;
    let docs = workspace::api(&router).docs("/docs");
    let server = Server::new(router).routes(wrpc::browser::app(dist).layer(map_response(secure))).routes(docs);

    let listener = tokio::net::TcpListener::bind(listen).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(proxies.into_iter().fold(server, Server::trust_proxy).serve(listener).await?)
}

async fn secure(response: Response) -> impl axum::response::IntoResponse {
    ([(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)], response)
}
