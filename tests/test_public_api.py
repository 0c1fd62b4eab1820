"""Every public name and signature is listed in public_api.txt, so that none changes by accident.

After a change that is meant: python -m tests.test_public_api > tests/public_api.txt
"""

import inspect
import re
from pathlib import Path

import numpy as np

import minigraph as mg

LISTING = Path(__file__).with_name("public_api.txt")
PUBLIC = [*mg.__all__, *mg._NOT_STARRED]


def instances():
    """One object of each class that has public attributes, since only an object shows them all."""
    x, w = mg.placeholder("x", (2,)), mg.Variable("w", [1, 2])
    executor = mg.Executor([x * w], backend="numpy")
    profile, explanation = executor.profile(feed_dict={x: [1, 2]}), mg.explain(x * w, [w], {x: [1, 2]})
    layers, lr = mg.layers, mg.lr
    named = [
        *(mg.Node("node", (), x.dtype), w, executor, mg.Dataloader([1, 2], 1), mg.dist.DataParallel(), explanation),
        *(mg.Elementwise(x), type.__call__(mg.Op, "op", [x]), mg.init.Initializer((), np.zeros)),
        *(layers.Linear(1, 1), layers.Conv2d(1, 1, 1), layers.Embedding(1, 1), layers.BatchNorm(1)),
        *(layers.LayerNorm(1), layers.Sequence(), layers.SumLayers([abs]), layers.ConcatenateLayers([abs])),
        *(lr.FixedScheduler(1), lr.ReduceOnPlateauScheduler(1), mg.optim.Optimizer(1)),
    ]
    returned = [mg.cpu(), mg.constant(1), mg.dataloader_op([mg.Dataloader([1, 2], 1)]), profile, profile.rows[0]]
    returned += [executor.load_dict(executor.state_dict()), explanation.steps[0]]
    return {type(each): each for each in named + returned}, [type(each) for each in returned]


def signature(function):
    """Without annotations, whose text differs between versions of Python and NumPy."""
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))
    return re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)


def class_lines(name, kind, examples, public, constructor=True):
    """What a class adds to its public bases. Those of other libraries are only named."""
    bases = [x for x in kind.__mro__[1:] if x in public or not x.__module__.startswith("minigraph")]
    nearest = [x.__name__ for x in bases if x is not object and not any(x in y.__mro__[1:] for y in bases)]
    made_here = constructor and inspect.isfunction(kind.__init__)
    yield f"class {name}{signature(kind.__init__) if made_here else ''}" + "".join(f" < {x}" for x in nearest)
    inherited = {member for base in bases for member in dir(examples.get(base, base))}
    for member in sorted(set(dir(examples.get(kind, kind))) - inherited):
        if not member.startswith("_") or member == "__call__":
            value = getattr(kind, member, None)
            yield f"    {name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def listing():
    named = {}
    for name in PUBLIC:
        value = getattr(mg, name)
        if inspect.ismodule(value) and not callable(value):
            named |= {f"{name}.{member}": getattr(value, member) for member in value.__all__}
        else:
            named[name] = value
    examples, returned = instances()
    public = {value for value in named.values() if inspect.isclass(value)}
    for name, value in sorted(named.items()):
        if inspect.isclass(value):
            yield from class_lines(name, value, examples, public)
        else:
            yield name + signature(value)
    for kind in returned:
        yield from class_lines(f"(returned) {kind.__name__.lstrip('_')}", kind, examples, public, constructor=False)


def test_the_public_names_and_signatures_are_those_listed():
    assert list(listing()) == LISTING.read_text().splitlines()


def test_the_top_level_has_no_unlisted_function_or_class():
    visible = {name for name, value in vars(mg).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert visible <= set(PUBLIC)


if __name__ == "__main__":
    print(*listing(), sep="\n")
