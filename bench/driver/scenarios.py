"""What is measured, and which servers take part in each."""

import contextlib
from dataclasses import dataclass

from .measure import Figures, Options, over_http, over_websocket, through_client
from .servers import SERVERS, redis, running


@dataclass(frozen=True)
class Scenario:
    mode: str
    options: Options
    figure: str = "cpu_us"

    def servers(self) -> list[str]:
        only = {"pair": ["wrpc", "jsonrpsee"], "redis": ["wrpc", "fastify"]}
        takes_part = {"allowed": "http", "rejected": "tiny"}.get(self.mode, "ws")
        return only.get(self.mode) or [name for name, server in SERVERS.items() if getattr(server, takes_part)]

    def run(self, name: str, secs: int) -> Figures:
        server, mode = SERVERS[name], self.mode
        with contextlib.ExitStack() as stack:
            command = server.command + (server.tiny if mode == "rejected" else [])
            if mode == "redis":
                command += ["--redis", stack.enter_context(redis())]
                mode = "allowed"
            pid, port = stack.enter_context(running(command))
            measure = {"allowed": over_http, "rejected": over_http, "pair": through_client}.get(mode, over_websocket)
            dialect = server.http if measure is over_http else server.ws
            return measure(pid, port, str(dialect), mode, self.options, secs)


def call(connections: int, depth: int, payload: str) -> tuple[str, Scenario]:
    options: Options = {"conns": connections, "depth": depth, "payload": payload}
    return f"call-{connections}x{depth}-{payload}", Scenario("call", options)


SCENARIOS = {
    **dict(call(*shape, payload) for shape in ((8, 64), (64, 1), (1, 1)) for payload in ("small", "1k")),
    **dict([call(64, 1, "16k")]),
    "feed": Scenario("feed", {}),
    "fanout-16": Scenario("fanout", {"depth": 16}),
    "fanout-1": Scenario("fanout", {"depth": 1}),
    "idle": Scenario("idle", {}, "kib_per_conn"),
    "idle-16k": Scenario("idle", {"payload": "16k"}, "kib_per_conn"),
    "http-small": Scenario("allowed", {"payload": "small"}),
    "http-1k": Scenario("allowed", {"payload": "1k"}),
    "http-rejected": Scenario("rejected", {"payload": "small"}),
    "pair-small": Scenario("pair", {"payload": "small"}, "ops_per_sec"),
    "pair-1k": Scenario("pair", {"payload": "1k"}, "ops_per_sec"),
    "redis": Scenario("redis", {"payload": "small"}, "ops_per_sec"),
}
