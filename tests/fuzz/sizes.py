"""The size of an axis in each run of a graph.

A plan is made for the first run's sizes, and serves again while its guards hold. A missing guard only shows if all the
others hold, so most changes are mild. The rest are those that tempt a planner: sizes that are equal by chance, 0 and 1.
"""

SMALL = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7]
AROUND_VECTORS = [8, 15, 16, 17, 31, 33, 63, 64, 65, 130]
LONG = [257, 513, 2047, 2049, 4100]


def any_size(r):
    return r.choice(r.choices([SMALL, AROUND_VECTORS, LONG, [0]], [66, 28, 4, 2])[0])


def changing(r, runs, others, most=None):
    """`others` are the axes that the graph has so far."""
    story = r.choices(["mild", "wild", "parting", "meeting", "vanishing"], [4, 1, 3, 2, 2])[0]
    sizes = [any_size(r) if story == "wild" else r.randint(2, 7) for _ in range(runs)]
    turn = r.randrange(1, max(2, runs))
    other = r.choice(others) if others else (r.randint(2, 4),) * runs
    if story == "parting":
        sizes[:turn] = other[:turn]
    elif story == "meeting":
        sizes[turn:] = other[turn:]
    elif story == "vanishing":
        sizes[r.randrange(runs)] = r.choice([0, 1])
    return tuple(size if most is None else min(size, most) for size in sizes)
