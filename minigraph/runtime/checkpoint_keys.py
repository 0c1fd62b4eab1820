"""Which state an executor has, and the key of each piece. docs/checkpoints.md gives the same rules.

Saved files depend on these keys for good. So they hold only the user's names and fixed words, never the name of
an op or a class, and the only order that they use is that in which the user made things.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.node import Node, Op, users_node
from minigraph.graph.variable import Variable
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import Cast
from minigraph.ops.losses.center import Center
from minigraph.ops.normalization import BatchNorm
from minigraph.ops.state import Group, TrainOp, Update
from minigraph.runtime.cursors import by_group

TRAINING = "#train/"  # starts the key of whatever only training needs
AUXILIARY = TRAINING + "auxiliary/"  # followed by the key of a variable that a model for inference may lack
Thing = TypeVar("Thing")


class Positioned(Protocol):
    """A scheduler or a cursor: state that is a few Python numbers."""

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_dict(self, state: Mapping[str, Any]) -> None: ...


@dataclass
class Inventory:
    trains: bool
    variables: dict[str, Variable] = field(default_factory=dict)
    positions: dict[str, Positioned] = field(default_factory=dict)  # by the start of their numbers' keys
    auxiliary: list[str] = field(default_factory=list)
    unsaved: list[Any] = field(default_factory=list)  # users' schedulers that cannot tell their state
    graph: list[Node] = field(default_factory=list)
    # For the key of each batch norm: those that it had when statistics went by the node of the scale alone.
    former_owners: dict[str, list[str]] = field(default_factory=dict)
    owner: str = "in this executor"  # for messages


def inventory(graph: Iterable[Node]) -> Inventory:
    graph = list(graph)
    # The ops in a body are copies, whose inputs are parameters. Those that the user made still have the variables.
    inside = (users_node(x) for op in graph if isinstance(op, FunctionOp) for x in every_node(op.body.results))
    nodes = sorted({*graph, *(x for x in inside if isinstance(x, Op))}, key=lambda node: node._serial)
    norms = [node for node in nodes if isinstance(node, BatchNorm)]
    statistics = {variable for op in norms for variable in op.state_variables}
    users = [x for x in nodes if isinstance(x, Variable) and not x._only_for_training and x not in statistics]
    keys: dict[Node, str] = numbered({variable: _escaped(variable.full_name) for variable in users})
    found = Inventory(any(isinstance(node, TrainOp) for node in nodes), {keys[x]: x for x in users}, graph=graph)

    names = {op: keys.get(_scale(op), "") + "#batch_norm" for op in norms}
    owners = numbered({op.state_variables: name for op, name in names.items()})
    by_scale = numbered({op.given_scale: name for op, name in names.items()})
    for op in norms:
        found.former_owners.setdefault(owners[op.state_variables], []).append(by_scale[op.given_scale])
    for (mean, variance), owner in owners.items():
        found.variables |= {f"{owner}/mean": mean, f"{owner}/variance": variance}
    if found.trains:
        _add_training_state(found, nodes, keys)
    # An executor that only samples has counters of its own, so that its seed counts after it has loaded a model.
    name = TRAINING + ("random" if found.trains else "sampling")
    counters = numbered({x: name for x in nodes if isinstance(x, Variable) and x._moves_in_inference})
    found.variables |= {f"{start}/counter": counter for counter, start in counters.items()}
    return found


def _add_training_state(found: Inventory, nodes: list[Node], keys: dict[Node, str]) -> None:
    steps = {x: f"{TRAINING}{_escaped(x.name)}" for x in nodes if isinstance(x, Group) and x.optimizer is not None}
    for step, start in numbered(steps).items():
        for slot, (role, variable) in step.slots.items():
            found.variables[f"{start}/{role}" if variable is None else f"{start}/{role}/{keys[variable]}"] = slot
        schedule = step.optimizer.learning_rate
        if hasattr(schedule, "state_dict") and hasattr(schedule, "load_dict"):
            found.positions[f"{start}/schedule/"] = schedule
        elif hasattr(schedule, "get"):
            found.unsaved.append(schedule)

    dropouts = {node.counter: f"{TRAINING}dropout" for node in nodes if isinstance(node, Dropout)}
    found.variables |= {f"{start}/counter": counter for counter, start in numbered(dropouts).items()}
    for group, members in by_group(nodes).items():
        found.positions[f"{TRAINING}data#{_escaped(group).replace('/', '%2F')}/"] = members[0]._cursors[group]

    centers = {node.state_variables[0] for node in nodes if isinstance(node, Center)}
    tallies = {node.variable for node in nodes if isinstance(node, Update) and not node.variable.trainable}
    found.auxiliary = [key for variable, key in keys.items() if variable in centers or variable in tallies]


def _scale(op: BatchNorm) -> Node:
    scale = op.inputs[1]
    return scale.inputs[0] if isinstance(scale, Cast) else scale


def _escaped(name: str) -> str:
    """Frees '#' for our own use. Safetensors also reserves one name, and cannot hold half a surrogate pair."""
    return re.sub(r"[%#\ud800-\udfff]|^_(?=_metadata__\Z)", lambda match: f"%{ord(match[0]):02X}", name)


def numbered(names: dict[Thing, str]) -> dict[Thing, str]:
    """A repeated name gets its place and the total, so that it cannot match in a model with more or fewer."""
    totals, seen, keys = Counter(names.values()), Counter[str](), {}
    for thing, name in names.items():
        seen[name] += 1
        keys[thing] = name if totals[name] == 1 else f"{name}#{seen[name]}of{totals[name]}"
    return keys


def name_counts(keys: Iterable[str]) -> dict[str, int]:
    """How many variables of each name the model had that these keys come from."""
    matches = (re.fullmatch(r"([^#]*)(?:#[0-9]{1,9}of([0-9]{1,9}))?", key) for key in keys)
    return {match[1]: int(match[2] or 1) for match in matches if match}


def part_of(key: str) -> str:
    """The keys of one optimizer, dropout or group of loaders share a part. Any other key is a part of its own."""
    return TRAINING + key.removeprefix(TRAINING).partition("/")[0] if key.startswith(TRAINING) else key
