//! What the demo and the examples share: where they listen.

use std::{io, net::SocketAddr};

use tokio::net::TcpListener;

/// Listens where `--listen ADDR` says, or on 127.0.0.1:8000, and prints the address.
pub async fn listen() -> io::Result<TcpListener> {
    let mut args = pico_args::Arguments::from_env();
    let address = args.opt_value_from_str("--listen").map_err(io::Error::other)?;
    let address: SocketAddr = address.unwrap_or(([127, 0, 0, 1], 8000).into());
    if !args.finish().is_empty() {
        return Err(io::Error::other("the only option is --listen ADDR, such as --listen 127.0.0.1:8000"));
    }
    let in_use = |error: io::Error| io::Error::other(format!("cannot listen on {address}: {error}; try --listen"));
    let listener = TcpListener::bind(address).await.map_err(in_use)?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// Compiles the Rust examples of the README and the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal)*) => {$(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        auth "docs/auth.md"
        browser_client "docs/browser-client.md"
        cluster "docs/cluster.md"
        deployment "docs/deployment.md"
        http "docs/http.md"
        middleware "docs/middleware.md"
        procedures "docs/procedures.md"
        queues "docs/queues.md"
        quotas "docs/quotas.md"
        rate_limits "docs/rate-limits.md"
        readme "README.md"
        realtime "docs/realtime.md"
        recipes "docs/recipes.md"
        rust_client "docs/rust-client.md"
        telemetry "docs/telemetry.md"
        testing "docs/testing.md"
        transports "docs/transports.md"
        tutorial "docs/tutorial.md"
    }
}
