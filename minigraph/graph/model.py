"""Model, a graph that came from a file."""

from dataclasses import dataclass

from minigraph.graph.node import Node
from minigraph.graph.variable import Variable


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """Nodes by name. Feed the inputs, and build on the outputs as on any other nodes."""

    inputs: dict[str, Node]
    outputs: dict[str, Node]
    variables: dict[str, Variable]

    def __repr__(self) -> str:
        groups = {"input": self.inputs, "output": self.outputs}
        lines = [
            f"\n  {role} {name!r} {x.dtype} {x.shape}" for role, each in groups.items() for name, x in each.items()
        ]
        numbers = sum(variable.size for variable in self.variables.values())
        return f"Model of {len(self.variables):,} variables with {numbers:,} numbers" + "".join(lines)
