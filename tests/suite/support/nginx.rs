//! An `nginx` on loopback with the configuration of docs/deployment.md, for as long as the value lives.

use std::{
    fs,
    net::SocketAddr,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::{Child, Command},
};

use tempfile::TempDir;

use super::{LOCALHOST, eventually, redis::free_port};

const PAGE: &str = include_str!("../../../docs/deployment.md");
const NOBODY: u32 = 65_534;

pub(crate) struct Nginx {
    pub(crate) address: SocketAddr,
    process: Child,
    _directory: TempDir,
}

impl Nginx {
    /// Changes nothing in the page's configuration but its addresses.
    pub(crate) async fn start(nodes: [SocketAddr; 2]) -> Self {
        let address = SocketAddr::new(LOCALHOST, free_port());
        let mut site = PAGE.split_once("```nginx\n").unwrap().1.split_once("```").unwrap().0.to_owned();
        for (written, real) in
            [("listen 80", address), ("server 10.0.0.11:8000", nodes[0]), ("server 10.0.0.12:8000", nodes[1])]
        {
            assert!(site.contains(written), "the page no longer says `{written}`");
            site = site.replace(written, &format!("{} {real}", written.split_once(' ').unwrap().0));
        }
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};"));
        let main = "daemon off; master_process off; pid pid; error_log stderr crit; events {}";
        let directory = TempDir::new().unwrap();
        let config = format!("{main} http {{ access_log off; {}\n{site} }}", paths.concat());
        fs::write(directory.path().join("nginx.conf"), config).unwrap();

        let is_root = directory.path().metadata().unwrap().uid() == 0;
        let spawn = |program| {
            let mut command = Command::new(program);
            if is_root {
                chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
                command.uid(NOBODY).gid(NOBODY);
            }
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path()).spawn()
        };
        // Debian puts it where only root's `PATH` looks.
        let process = spawn("nginx").or_else(|_| spawn("/usr/sbin/nginx"));
        let process = process.expect("these tests need `nginx`, which `tests/run` installs");
        // It writes this file once it listens.
        let pid = directory.path().join("pid");
        let mut nginx = Self { address, process, _directory: directory };
        eventually(async || {
            assert!(nginx.process.try_wait().unwrap().is_none(), "nginx did not start");
            pid.exists()
        })
        .await;
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
