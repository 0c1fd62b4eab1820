"""Where a step's time and memory go."""

from dataclasses import dataclass, field

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Plan, Stage
from minigraph.graph.node import Node, users_node


@dataclass
class ProfileRow:
    """One kernel, library call or `compute`."""

    kind: str  # "kernel", "library" or "python"
    nodes: list[Node]  # the user's nodes that it does work for
    seconds: float  # in a loop, over all of its steps
    bytes: int  # read and written
    source: str = ""  # of a generated kernel
    _stage: Stage | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(node.full_name for node in self.nodes))


@dataclass
class Profile:
    rows: list[ProfileRow]  # in the order in which they run
    peak_bytes: int  # of temporaries and results; variables and feeds are not counted
    _plan: Plan | None = field(default=None, repr=False)

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __str__(self) -> str:
        lines = [f"{'µs':>10} {'share':>6} {'kB moved':>10}  {'kind':8} nodes"]
        for row in self.rows:
            share = row.seconds / (self.seconds or 1)
            lines.append(f"{row.seconds * 1e6:10.1f} {share:6.0%} {row.bytes / 1e3:10.1f}  {row.kind:8} {row.name:.80}")
        lines.append(
            f"{self.seconds * 1e6:10.1f} µs in {len(self.rows)} parts, with {self.peak_bytes / 1e3:.1f} kB at the peak"
        )
        return "\n".join(lines)


def profile_of(plan: Plan, seconds: dict[Stage, float], sources: dict[Stage, str], in_python: set[Stage]) -> Profile:
    rows = []
    for stage in plan.every_stage():
        kind = "kernel" if isinstance(stage, Kernel) else "python" if stage in in_python else "library"
        moved = sum(min(int(x.nbytes), int(x.buffer.nbytes)) for x in [*dict.fromkeys(stage.reads), *stage.writes])
        nodes = list(dict.fromkeys(map(users_node, stage.nodes)))
        rows.append(ProfileRow(kind, nodes, seconds[stage], moved, sources.get(stage, ""), stage))
    return Profile(rows, int(plan.arena_bytes + sum(result.buffer.nbytes for result in plan.results)), plan)
