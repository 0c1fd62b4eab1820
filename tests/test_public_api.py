"""Every public name and signature is listed in public_api.txt, which only grows: an older form must keep working.

To add what is new: python -m tests.test_public_api
"""

import ast
import functools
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


def parameters_in(text):
    """The text of each parameter's default, or None, by name."""
    arguments = ast.parse(f"def f({text}): ...").body[0].args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + list(map(ast.unparse, arguments.defaults))
    return {x.arg: default for x, default in zip(arguments.args, defaults)} | ({"*": None} if arguments.vararg else {})


def still_works(line):
    """Whether each call that an older line allows is still allowed, with the same defaults."""
    name, text, bases = re.fullmatch(r" *(?:class )?([\w.]+)(?:\((.*)\))?(.*)", line).groups()
    value = functools.reduce(getattr, name.replace("__call__", "forward").split("."), mg)
    if not all(base in [x.__name__ for x in value.__mro__] for base in bases.split(" < ")[1:]):
        return False
    old, new = parameters_in(text or ""), parameters_in(signature(value)[1:-1] if text else "")
    kept = all(default in (None, new.get(key)) for key, default in old.items())
    return kept and list(new)[: len(old)] == list(old) and None not in list(new.values())[len(old) :]


def test_the_public_names_and_signatures_are_those_listed():
    current, listed = set(listing()), set(LISTING.read_text().splitlines())
    assert current - listed == set()
    assert [line for line in listed - current if not still_works(line)] == []


def test_a_changed_signature_would_be_noticed():
    assert still_works("conv2d(x, w, stride=1)")
    assert not any(map(still_works, ["conv2d(x)", "conv2d(x, w, stride=2)", "conv2d(w, x)", "class Op < Variable"]))


def test_the_top_level_has_no_unlisted_function_or_class():
    visible = {name for name, value in vars(mg).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert visible <= set(PUBLIC)


if __name__ == "__main__":
    listed = LISTING.read_text().splitlines()
    LISTING.write_text("".join(f"{line}\n" for line in dict.fromkeys([*listed, *listing()])))
