//! The smallest server: one procedure, with a limit, on every default transport.
//!
//! ```sh
//! cargo run -p wrpc-examples --bin minimal
//! curl -i 127.0.0.1:8000/api/hello/Ada
//! ```

use wrpc::{Router, Server, unit};

struct Greeter;

#[unit]
impl Greeter {
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"), http = "GET /hello/{name}")]
    fn hello(&self, name: &str) -> String {
        format!("Hello, {name}!")
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let router = Router::builder().unit(Greeter).build()?;
    Server::new(router).serve(wrpc_examples::listen().await?).await?;
    Ok(())
}
