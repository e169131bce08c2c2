//! Other programs' servers.

use std::{
    io,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

/// A broker on loopback, which is killed when this is dropped.
#[derive(Debug)]
pub struct Server {
    process: Child,
    port: u16,
    _files: TempDir,
}

impl Server {
    /// `options` end with the one that takes the port.
    pub async fn start(program: &str, options: &[&str]) -> io::Result<Self> {
        let (port, files) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(), TempDir::new()?);
        let mut command = Command::new(program);
        command.args(options).arg(port.to_string()).current_dir(&files).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().map_err(|error| io::Error::other(format!("cannot start {program}: {error}")))?;
        let server = Self { process, port, _files: files };
        for _ in 0..500 {
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                return Ok(server);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(io::Error::other(format!("{program} does not listen")))
    }

    /// Its URL with this scheme.
    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
