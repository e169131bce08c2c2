//! Other programs' servers, and ports for them.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, TcpListener},
    process::{Child, Command},
};

use super::wait::eventually;

/// Redis's cluster bus listens this far above its port.
const BUS_OFFSET: u16 = 10_000;

/// Killed when it is dropped.
pub(crate) struct Process(Child);

impl Process {
    /// Starts `program` once `configure` has set up its command.
    pub(crate) fn spawn(program: &str, configure: impl Fn(&mut Command) -> &mut Command) -> Self {
        let spawn = |path: &str| configure(&mut Command::new(path)).spawn();
        // Debian puts servers where only root's `PATH` looks.
        let child = spawn(program).or_else(|_| spawn(&format!("/usr/sbin/{program}")));
        Self(child.unwrap_or_else(|error| panic!("these tests need `{program}`, which `tests/run` installs: {error}")))
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    /// Waits until it is ready, or has ended.
    pub(crate) async fn came_up(&mut self, mut is_ready: impl AsyncFnMut() -> bool) -> bool {
        let mut is_running = true;
        eventually(async || {
            is_running = self.0.try_wait().unwrap().is_none();
            !is_running || is_ready().await
        })
        .await;
        is_running
    }

    pub(crate) fn kill(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A port below those that the system hands out, so that nothing takes it while its server restarts.
pub(crate) fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let random = RandomState::new();
    let mut ports = (0..1000).map(|attempt| 10_000 + (random.hash_one(attempt) % 10_000) as u16);
    ports.find(|&port| is_free(port) && is_free(port + BUS_OFFSET)).expect("no free port")
}
