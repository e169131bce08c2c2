"""The results as Markdown tables and as a chart."""

from dataclasses import dataclass

from .servers import SERVERS

UNITS = {"cpu_us": "µs", "client_cpu_us": "µs", "kib_per_conn": "KiB", "ops_per_sec": "calls/s", "seconds": "s"}

# How many times better than a peer wrpc aims to be, in each of a scenario's figures.
TARGETS: dict[tuple[str, str], dict[str, float]] = {
    ("pair-small", "wrpc"): {"tarpc": 2, "tonic": 6},
    ("pair-1k", "wrpc"): {"tarpc": 1.3, "tonic": 5},
    ("pair-16k", "wrpc"): {"tarpc": 1, "tonic": 2},
    ("pair-prose", "wrpc"): {"tarpc": 1.5, "tonic": 3},
    ("pair-floats", "wrpc"): {"tarpc": 1.2, "tonic": 3},
    ("call-8x64-1k", "wrpc"): {"socketioxide": 2},
    ("http-small", "wrpc"): {"actix-web": 1.1},
    ("http-1k", "wrpc"): {"actix-web": 1.1},
    ("http-prose", "wrpc"): {"actix-web": 1.3},
    **{(f"http-{payload}", "wrpc-layer"): {"axum": 1} for payload in ("small", "1k", "prose")},
}


@dataclass(frozen=True)
class Row:
    scenario: str
    figure: str
    medians: dict[str, float]

    def best(self, role: str) -> str | None:
        """The best server in this role. A loop has no client of its own."""
        names = [name for name in self.medians if SERVERS[name].role == role and not (role == "loop" and self.side())]
        return max(names, key=self.merit, default=None)

    def side(self) -> str:
        """What the figure adds to the scenario's name."""
        return ", client" if self.figure == "client_cpu_us" else ""

    def ours(self) -> dict[str, str]:
        """wrpc's servers, each with what its name adds to the scenario's."""
        names = (name for name in self.medians if SERVERS[name].role == "ours")
        return {name: name.replace("wrpc", "").replace("-", ", ") + self.side() for name in names}

    def merit(self, name: str) -> float:
        return self.medians[name] if self.figure == "ops_per_sec" else 1 / self.medians[name]

    def ratio(self, name: str, peer: str | None = None) -> float:
        """How many times better than a peer, which by default is the best one."""
        return self.merit(name) / self.merit(peer or self.best("peer") or name)

    def value(self, name: str) -> str:
        value = self.medians[name]
        return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def table(rows: list[Row]) -> str:
    lines = ["| Scenario | Unit | wrpc | Best peer | wrpc over peer | Loop over peer |", "|---|---|---|---|---|---|"]
    for row in rows:
        peer, loop = row.best("peer"), row.best("loop")
        for ours, variant in row.ours().items():
            cells = [
                f"`{row.scenario}`{variant}",
                UNITS[row.figure],
                row.value(ours),
                f"{row.value(peer)} ({peer})" if peer else "",
                f"{row.ratio(ours):.2f}x" if peer else "",
                f"{row.ratio(loop):.2f}x" if peer and loop else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def targets(rows: list[Row]) -> str:
    """A table of the targets whose two sides were both measured, or nothing if there are none."""
    lines = [
        f"| `{row.scenario}`{variant} | {row.value(ours)} | {row.value(peer)} ({peer}) "
        f"| {row.ratio(ours, peer):.2f}x | {target:g}x | {'yes' if row.ratio(ours, peer) >= target else 'no'} |"
        for row in rows
        for ours, variant in row.ours().items()
        for peer, target in TARGETS.get((row.scenario, ours), {}).items()
        if peer in row.medians
    ]
    head = ["| Scenario | wrpc, µs | Peer, µs | wrpc over peer | Target | Met |", "|---|---|---|---|---|---|"]
    return "\n".join(head + lines) if lines else ""


def chart(rows: list[Row]) -> str:
    """A bar for wrpc and a tick for the hand-written loop, against a line for the best peer."""
    left, width, top, step = 140, 510, 44, 22
    bars = [(row, row.ratio(ours), variant) for row in rows for ours, variant in row.ours().items()]
    scale = width / max(ratio for _, ratio, _ in bars)
    bottom = top + step * len(bars)
    shapes = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20" font-weight="bold">wrpc over the best peer, limiter on</text>',
        '<text x="690" y="20" text-anchor="end">dashed: the best peer; orange: a hand-written loop</text>',
    ]
    for index, (row, ratio, variant) in enumerate(bars):
        y, loop = top + step * index, row.best("loop")
        end = left + max(ratio, row.ratio(loop) if loop else 0) * scale
        shapes += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{row.scenario}{variant}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.0f}" height="15" fill="#2563eb"/>',
            f'<text x="{end + 8:.0f}" y="{y + 12}">{ratio:.1f}x</text>',
        ]
        if loop:
            shapes.append(f'<rect x="{left + row.ratio(loop) * scale:.0f}" y="{y - 2}" width="3" height="19" fill="#ea580c"/>')
    shapes.append(f'<path d="M{left + scale:.0f} {top - 8}V{bottom}" stroke="#111" stroke-dasharray="4 3"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {bottom + 8}" font-family="sans-serif" font-size="12">'
    return "\n".join([head, *shapes, "</svg>\n"])
