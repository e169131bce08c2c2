"""The servers that are measured: how each is built and started."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve()
OURS, RIG = TARGET / "release", TARGET / "rig/release"
SERVER_CORE, LOAD_CORE = ["taskset", "-c", "0"], ["taskset", "-c", "1"]

Command = list[str | Path]


@dataclass(frozen=True)
class Server:
    """`role` is ours, peer, or loop: hand-written, to show what is reachable. `tiny` makes it refuse.

    `ws` and `http` are the dialects in which it is loaded, and `client` runs the framework's own client.
    """

    role: str
    command: Command
    ws: str | None = None
    http: str | None = None
    tiny: Command = field(default_factory=list)
    client: Command = field(default_factory=list)


# On tokio's multi-thread scheduler, a task for each request makes a peer write small answers almost one by one.
CURRENT_THREAD = "--current-thread"


def peer(name: str) -> Command:
    return [RIG / "peer", name, CURRENT_THREAD]


def client(name: str) -> Command:
    return [RIG / "peer", "--client", name]


QUOTA: Command = ["--quota", "tiny"]
LIMIT: Command = ["--limit", "1"]
WRPC: Command = [OURS / "bench-server", CURRENT_THREAD]
SERVERS = {
    "wrpc": Server("ours", WRPC, ws="wrpc", http="rest", tiny=LIMIT, client=[OURS / "client-load"]),
    "wrpc-packet": Server("ours", WRPC, http="wrpc"),
    "wrpc-layer": Server("ours", [*WRPC, "--layer"], http="rest", tiny=LIMIT),
    "jsonrpsee": Server("peer", peer("jsonrpsee"), ws="jsonrpc", http="jsonrpc", client=client("jsonrpsee")),
    "tarpc": Server("peer", peer("tarpc"), client=client("tarpc")),
    "tonic": Server("peer", peer("tonic"), client=client("tonic")),
    "socketioxide": Server("peer", peer("socketioxide"), ws="socketio"),
    "actix-web": Server("peer", peer("actix-web"), http="rest", tiny=QUOTA),
    "axum": Server("peer", peer("axum"), http="rest", tiny=QUOTA),
    "axum-headers": Server("peer", peer("axum-headers"), http="rest"),
    "fastify": Server("peer", ["node", ROOT / "bench/rig/fastify.mjs"], http="rest", tiny=QUOTA),
    "loop": Server("loop", peer("loop"), ws="wrpc", client=[OURS / "client-load"]),
    "axum-direct": Server("loop", peer("axum-direct"), http="rest", tiny=QUOTA),
    "hyper": Server("loop", peer("hyper"), http="rest", tiny=QUOTA),
    "hyper-limited": Server("loop", peer("hyper-limited"), http="rest"),
}


def build() -> None:
    cargo: Command = ["cargo", "build", "--release", "--locked", "--quiet"]
    subprocess.run([ROOT / "tests/install"], check=True)
    subprocess.run([*cargo, "-p", "wrpc-bench"], cwd=ROOT, check=True)
    subprocess.run([*cargo, "--target-dir", RIG.parent], cwd=ROOT / "bench/rig", check=True)


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8", timeout=120).stdout.strip()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(command: Command, port: int) -> Iterator[int]:
    """Runs a command that listens on a loopback port, and yields its pid."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 15
        while True:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the server did not start")
            time.sleep(0.02)
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running(command: Command) -> Iterator[tuple[int, int]]:
    """Starts a fresh server on its own core, and yields its pid and port."""
    port = free_port()
    with listening([*SERVER_CORE, *command, "--listen", f"127.0.0.1:{port}"], port) as pid:
        yield pid, port


@contextlib.contextmanager
def redis() -> Iterator[str]:
    """Starts a Redis on the load's core, and yields its URL."""
    port = free_port()
    with tempfile.TemporaryDirectory() as directory:
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", directory]
        with listening([*LOAD_CORE, "redis-server", *options], port):
            yield f"redis://127.0.0.1:{port}"
