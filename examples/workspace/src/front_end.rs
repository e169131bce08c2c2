//! Runs npm when the program starts, so that one command is enough and compiling needs no Node.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

/// Installs and builds what is out of date, and returns the directory of the build.
pub(crate) fn build(web: &Path) -> io::Result<PathBuf> {
    // Two copies that start together take turns.
    let turn = File::create(web.join("build.lock"))?;
    turn.lock()?;
    let changed = |name: &str| last_change(&web.join(name));
    if changed("node_modules/.package-lock.json") < changed("package-lock.json") {
        npm(web, &["ci", "--no-audit", "--no-fund"])?;
    }
    let sources = ["src", "public", "index.html", "vite.config.ts", "package-lock.json", "node_modules/wrpc"];
    if sources.into_iter().any(|source| changed(source) > changed("dist/index.html")) {
        npm(web, &["run", "build"])?;
    }
    Ok(web.join("dist"))
}

/// When a file, or anything in a directory, last changed.
fn last_change(path: &Path) -> Option<SystemTime> {
    let within = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| last_change(&entry.path()));
    within.max().flatten().max(path.metadata().ok()?.modified().ok())
}

fn npm(web: &Path, args: &[&str]) -> io::Result<()> {
    let program = if cfg!(windows) { "npm.cmd" } else { "npm" };
    match Command::new(program).args(args).current_dir(web).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        _ => Err(io::Error::other(format!("`npm {}` failed; it needs Node 20.19 or later", args.join(" ")))),
    }
}
