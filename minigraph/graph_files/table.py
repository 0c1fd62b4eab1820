"""The ops that a file can hold. Stored files rely on every name here, of ops and of settings, for good.

Classes and attributes may be renamed, if their rows follow. An op that trusts its indices or the shapes of its inputs
has no place here without a check, since compiled code would leave its arrays.
"""

import math
from typing import Any, NamedTuple

from minigraph.graph import leaves, results
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable
from minigraph.graph_files import builders, guards, holders, settings
from minigraph.graph_files.builders import Build, of_one_dtype, one_size, with_nodes
from minigraph.graph_files.settings import Setting, choice, optional, several, text_or

# fmt: off
from minigraph.ops import (
    activations,
    arithmetic,
    attention,
    bits,
    broadcast,
    checks,
    composite,
    convolutions,
    dropout,
    einsum,
    elementwise,
    gather,
    hetu_shapes,
    indexing,
    joining,
    linalg,
    logic,
    markers,
    matmul,
    normalization,
    norms,
    one_element,
    random,
    rearranging,
    reductions,
    resampling,
    rounding,
    size,
    softmax,
    sorting,
    sparse,
    transcendental,
    trigonometry,
    updates,
    views,
    windows,
)
from minigraph.ops.control import branches, custom, loop, scan, vmap, while_loop
from minigraph.ops.losses import (
    base,
    binary,
    center,
    classes,
    ctc,
    dice,
    distributions,
    embeddings,
    focal,
    hetu,
    hinge,
    regression,
)
from minigraph.transforms import calculus, contributions

# fmt: on


class Row(NamedTuple):
    kind: type[Node]
    inputs: range  # how many it may have
    build: Build  # takes the inputs, and the settings by name
    settings: dict[str, Setting]


def row(kind: type[Node], inputs: int | range, build: Build | None = None, /, **named: Setting) -> Row:
    """Without `build`, the constructor takes the inputs and then the settings, in this order."""
    counts = inputs if isinstance(inputs, range) else range(inputs, inputs + 1)
    return Row(kind, counts, build or (lambda *nodes, **values: kind(*nodes, *values.values())), named)


def loss(kind: type[Node], build: Build | None = None, /, **named: Setting) -> Row:
    return row(kind, SOME, builders.loss(build or kind), roles=ROLES, tag=TAG, reduction=TEXT, divisor=TEXT, **named)


def class_loss(kind: Any, **named: Setting) -> Row:
    def build(x: Node, labels: Node, ignore_index: int, axis: int, weight: Any = None, **options: Any) -> Any:
        return kind(*(options.pop(name) for name in named), x, labels, weight, ignore_index, axis, **options)

    return loss(kind, build, **named, ignore_index=INTEGER, axis=INTEGER)


def _widths(value: Any, depth: int = 2) -> Any:
    return several(lambda x: _widths(x, depth - 1))(value) if type(value) is list and depth else settings.count(value)


def _subscripts(value: Any) -> Any:
    return settings.expect(len(settings.text(value)) <= 2000, "at most 2,000 letters", value)


def _interpolate(x: Node, *nodes: Node, size: Any, scale: Any, mode: str, align_corners: bool) -> Node:
    return resampling.Interpolate(x, with_nodes(size, nodes) or None, scale or None, mode, align_corners)


ANY, SOME = range(2**31), range(1, 2**31)
INTEGER, COUNT, NUMBER = Setting(settings.integer), Setting(settings.count), Setting(settings.number)
FLAG, TEXT, TAG = Setting(settings.flag), Setting(settings.text), Setting(optional(settings.text))
INTEGERS, COUNTS = Setting(several(settings.integer)), Setting(several(settings.count, math.inf))
AXES, DTYPE = Setting(optional(several(settings.integer))), Setting(settings.dtype)
DECLARED = Setting(optional(several(optional(settings.count))))
SIZES = Setting(several(optional(settings.integer)), "numbers")  # null stands for the next input
ONE_SIZE = Setting(optional(settings.count), lambda op: op.numbers[0])
FILL = Setting(lambda value: value if type(value) is bool else settings.number(value))
# fmt: off
ROLES = Setting(several(choice(
    "prediction", "target", "labels", "weight", "pos_weight", "num_positives", "input_lengths", "label_lengths",
    "negative", "temperature", "mask", "divisor",
)))
# fmt: on
ARRAY, BODY, INNER, STATE = Setting("array"), Setting("body"), Setting("op"), Setting("state", "state_variables")

REDUCES = {"axes": AXES, "keepdims": FLAG}
POOLS = {"size": INTEGERS.of("window"), "stride": INTEGERS, "padding": INTEGERS}
PADS = {"widths": Setting(_widths), "mode": TEXT, "fill": FILL}
CALLS = {
    "body": BODY,
    "state": STATE,
    "state_at": COUNTS.of(lambda op: op._state_places[0] if op._state_places else ()),
}
LOOPS = CALLS | {"carries": COUNT.of("carry_count")}
SCANS = LOOPS | {
    "sequences": COUNT.of("sequence_count"),
    "summed": Setting(several(settings.flag, math.inf)),
    "reverse": FLAG,
}

# fmt: off
OF_ONE_INPUT: dict[str, type[Node]] = {
    "abs": arithmetic.Abs, "negative": arithmetic.Negative, "sign": arithmetic.Sign, "square": arithmetic.Square,
    "gelu": activations.Gelu, "gelu_tanh": activations.GeluTanh, "normal_cdf": activations.NormalCdf,
    "relu": activations.Relu, "sigmoid": activations.Sigmoid, "silu": activations.Silu,
    "softplus": activations.Softplus, "erf": transcendental.Erf, "exp": transcendental.Exp,
    "exp_of_negative": transcendental.ExpOfNegative, "expm1": transcendental.Expm1, "log": transcendental.Log,
    "log2": transcendental.Log2, "log10": transcendental.Log10, "log1p": transcendental.Log1p,
    "rsqrt": transcendental.Rsqrt, "sqrt": transcendental.Sqrt, "tanh": transcendental.Tanh,
    "tanh_slope": transcendental.TanhSlope, "acos": trigonometry.Acos, "acosh": trigonometry.Acosh,
    "asin": trigonometry.Asin, "asinh": trigonometry.Asinh, "atan": trigonometry.Atan, "atanh": trigonometry.Atanh,
    "cos": trigonometry.Cos, "cosh": trigonometry.Cosh, "sin": trigonometry.Sin, "sinh": trigonometry.Sinh,
    "tan": trigonometry.Tan, "floor": rounding.Floor, "round": rounding.Round, "isfinite": logic.IsFinite,
    "logical_not": bits.Not, "identity": elementwise.Identity, "stop_gradient": elementwise.StopGradient,
    "log_probability": hetu.LogProbability, "is_chance": random.IsChance, "has_choice": random.HasChoice,
    "cholesky": linalg.Cholesky, "eigh": linalg.Eigh, "slogdet": linalg.Slogdet, "symmetric": linalg.Symmetric,
    "places": updates.Places, "positions": loop.Positions, "swap_last_axes": hetu_shapes.SwapLastAxes,
}
OF_TWO_INPUTS: dict[str, type[Node]] = {
    "add": arithmetic.Add, "subtract": arithmetic.Subtract, "multiply": arithmetic.Multiply,
    "multiply_or_zero": arithmetic.MultiplyOrZero, "divide": arithmetic.Divide, "floor_divide": arithmetic.FloorDivide,
    "remainder": arithmetic.Remainder, "maximum": arithmetic.Maximum, "minimum": arithmetic.Minimum,
    "power": transcendental.Power, "logaddexp": activations.Logaddexp, "atan2": trigonometry.Atan2,
    "hypot": trigonometry.Hypot, "copysign": rounding.Copysign, "nextafter": rounding.Nextafter,
    "equal": logic.Equal, "not_equal": logic.NotEqual, "less": logic.Less, "less_equal": logic.LessEqual,
    "greater": logic.Greater, "greater_equal": logic.GreaterEqual, "logical_and": bits.And, "logical_or": bits.Or,
    "logical_xor": bits.Xor, "bitwise_and": bits.BitwiseAnd, "bitwise_or": bits.BitwiseOr,
    "bitwise_xor": bits.BitwiseXor, "left_shift": bits.LeftShift, "right_shift": bits.RightShift,
    "minus_max": softmax.MinusMax, "broadcast_like": broadcast.BroadcastLike, "same_shape": broadcast.SameShape,
    "unbroadcast": broadcast.Unbroadcast, "from_backward": custom.FromBackward, "reshape_like": views.ReshapeLike,
    "prefers_columns": calculus.PrefersColumns,
}
REDUCTIONS: dict[str, type[Node]] = {
    "sum": reductions.Sum, "prod": reductions.Prod, "max": reductions.Max, "min": reductions.Min,
    "max_skipping_nan": reductions.MaxSkippingNan, "mean": reductions.Mean, "argmax": reductions.Argmax,
    "argmin": reductions.Argmin, "logsumexp": softmax.Logsumexp,
}
DRAWS: dict[str, type[Node]] = {
    "uniform": random.Uniform, "normal": random.Normal, "gumbel": random.Gumbel, "random_integer": random.RandomInteger,
}

TABLE: dict[str, Row] = {
    **{name: row(kind, 1) for name, kind in OF_ONE_INPUT.items()},
    **{name: row(kind, 2) for name, kind in OF_TWO_INPUTS.items()},
    **{name: row(kind, 1, **REDUCES) for name, kind in REDUCTIONS.items()},
    **{name: row(kind, 2, holders.random(kind), state=STATE) for name, kind in DRAWS.items()},

    # Leaves
    "placeholder": row(leaves.Placeholder, 0, lambda **s: leaves.placeholder("", **s), shape=DECLARED, dtype=DTYPE),
    "sparse_placeholder": row(
        sparse.SparseMatrix, 0, lambda **s: sparse.sparse_placeholder("", **s), shape=DECLARED, dtype=DTYPE),
    "sparse_part": row(sparse.SparsePart, 1, builders.sparse_part, part=TEXT.of("role")),
    "counter": row(Variable, 0, builders.counter, moves_in_inference=FLAG.of("_moves_in_inference")),
    "variable": row(Variable, 0, builders.variable, value=ARRAY, trainable=FLAG, is_weight=FLAG.of("_is_weight")),
    "constant": row(
        leaves.Constant, 0, builders.constant, value=ARRAY.of(builders.numbers_of), dtype=DTYPE,
        adapts=FLAG.of(leaves.is_loose)),
    "training": row(leaves.Training, 0),

    # Elementwise
    "cast": row(elementwise.Cast, 1, dtype=DTYPE),
    "where": row(logic.Where, 3),
    "selected": row(contributions.Selected, 3),
    "in_range": row(checks.InRange, 4, builders.in_range, noun=TEXT),
    "summary": row(markers.Summary, 1, tag=TEXT),
    "print_value": row(markers.PrintValue, 1, label=TEXT),

    # Shapes
    "size": row(size.Size, 1, axes=AXES),
    "fill": row(
        broadcast.Fill, SOME, lambda *like, number, dtype: broadcast.Fill(number, dtype, *like),
        number=Setting(choice(0, 1)), dtype=DTYPE),
    "broadcast_to": row(
        broadcast.BroadcastTo, SOME, lambda x, *n, shape: broadcast.BroadcastTo(x, with_nodes(shape, n)), shape=SIZES),
    "reshape": row(views.Reshape, SOME, lambda x, *n, shape: views.Reshape(x, with_nodes(shape, n)), shape=SIZES),
    "expand_dims": row(views.ExpandDims, 1, axes=INTEGERS),
    "squeeze": row(views.Squeeze, 1, axes=INTEGERS),
    "transpose": row(views.Transpose, 1, axes=AXES),
    "moveaxis": row(views.MoveAxis, 1, source=INTEGERS, destination=INTEGERS),
    "concatenate": row(
        joining.Concatenate, SOME, of_one_dtype(lambda *pieces, axis: joining.Concatenate(pieces, axis)), axis=INTEGER),
    "share": row(guards.Share, 2, axis=INTEGER, is_last=FLAG),
    "section": row(joining.Section, 1, builders.section, index=COUNT, count=COUNT, axis=INTEGER),
    "pad": row(joining.Pad, 1, **PADS),
    "repeat": row(
        rearranging.Repeat, SOME, lambda x, *n, count, **s: rearranging.Repeat(x, one_size(count, n), **s),
        count=ONE_SIZE, axis=INTEGER, tiles=FLAG),
    "diagonal": row(rearranging.Diagonal, 1, offset=INTEGER),
    "drop_axes": row(hetu_shapes.DropAxes, 1, axes=AXES),
    "box": row(hetu_shapes.Box, 1, begin=INTEGERS, size=INTEGERS.of("counts")),
    "broadcast_shape": row(hetu_shapes.BroadcastShape, 1, shape=INTEGERS.of("target"), new_axes=INTEGERS.of("new")),
    "pad_last_axes": row(hetu_shapes.PadLastAxes, 1, **PADS),

    # Lookup and updates
    "index": row(
        indexing.Index, SOME, builders.index, key=Setting(several(settings.key_entry, 129)),
        mask_sizes=SIZES.of(lambda op: [op.mask_sizes.get(i) for i in range(len(op.inputs) - 1)])),
    "slice_by_sizes": row(
        indexing.SliceBySizes, SOME, builders.slice_by_sizes, axis=INTEGER,
        ends=Setting(several(optional(text_or(settings.integer)))), step=Setting(optional(settings.integer))),
    "take": row(gather.Take, 2, axis=INTEGER),
    "take_along_axis": row(gather.TakeAlongAxis, 2, axis=INTEGER),
    "embedding": row(gather.Embedding, 2, sparse=FLAG),
    "checked_rows": row(gather.CheckedRows, 2, noun=TEXT),
    "row_gradient": row(gather.RowGradient, 3, builders.row_gradient),
    "one_hot": row(gather.OneHot, 1, count=COUNT, dtype=DTYPE),
    "updated": row(updates.Updated, 3, of_one_dtype(updates.Updated, 2), how=TEXT, whole=COUNT),
    "segment_sum": row(
        updates.SegmentSum, range(2, 4), lambda x, ids, *n, count: updates.SegmentSum(x, ids, one_size(count, n)),
        count=ONE_SIZE),
    "argsort": row(sorting.Argsort, 1, axis=INTEGER, descending=FLAG, count=Setting(optional(settings.count))),
    "searchsorted": row(sorting.Searchsorted, 2, side=TEXT),

    # Sums and products
    "cumsum": row(reductions.Cumsum, 1, axis=INTEGER),
    "norm": row(norms.Norm, 1, order=Setting(optional(text_or(settings.number))), **REDUCES),
    "matmul": row(matmul.Matmul, 2, of_one_dtype(matmul.matmul)),
    "einsum": row(
        einsum.Einsum, SOME, lambda *operands, subscripts: einsum.Einsum(subscripts, operands),
        subscripts=Setting(_subscripts, lambda op: f"{','.join(op.terms)}->{op.result}")),
    "tensordot": row(einsum.Tensordot, 2, first_axes=INTEGERS.of("of_a"), second_axes=INTEGERS.of("of_b")),
    "solve": row(linalg.Solve, 2, form=TEXT),
    "sparse_matrix": row(sparse.SparseMatrix, 3, builders.sparse(sparse.SparseMatrix)),
    "sparse_matmul": row(sparse.SparseMatmul, 4, builders.sparse(sparse.SparseMatmul)),

    # Networks
    "softmax": row(softmax.Softmax, 1, axis=INTEGER),
    "log_softmax": row(softmax.LogSoftmax, 1, axis=INTEGER),
    "softmax_gradient": row(softmax.SoftmaxGradient, 2, axis=INTEGER),
    "attention": row(
        attention.Attention, range(3, 5), lambda *inputs, **s: attention.attention(*inputs, **s), causal=FLAG),
    "layer_norm": row(normalization.LayerNorm, 3, eps=NUMBER),
    "rms_norm": row(normalization.RmsNorm, 2, eps=NUMBER),
    "group_norm": row(
        normalization.GroupNorm, 3, lambda x, a, b, groups, eps: normalization.GroupNorm(x, groups, a, b, eps),
        groups=COUNT, eps=NUMBER),
    "batch_norm": row(normalization.BatchNorm, 6, holders.batch_norm, state=STATE, momentum=NUMBER, eps=NUMBER),
    "running_moment": row(normalization.RunningMoment, 2, which=Setting(choice(0, 1)), momentum=NUMBER),
    "dropout": row(dropout.Dropout, 3, holders.random(dropout.Dropout), state=STATE, rate=NUMBER),
    "conv2d": row(windows.Conv2d, 2, stride=INTEGERS, padding=INTEGERS),
    "conv": row(
        convolutions.Convolution, 2, rank=Setting(choice(1, 2, 3)), stride=INTEGERS,
        padding=Setting(text_or(several(settings.count))), dilation=INTEGERS, groups=COUNT),
    "conv_transpose": row(
        convolutions.TransposedConvolution, 2, rank=Setting(choice(1, 2, 3)), stride=INTEGERS, padding=INTEGERS,
        output_padding=INTEGERS, dilation=INTEGERS, groups=COUNT),
    "max_pool2d": row(windows.MaxPool2d, 1, **POOLS),
    "avg_pool2d": row(windows.AvgPool2d, 1, **POOLS),
    "adaptive_avg_pool": row(
        resampling.AdaptiveAvgPool, SOME,
        lambda x, *n, size, rank: resampling.AdaptiveAvgPool(x, with_nodes(size, n), rank), size=SIZES, rank=COUNT),
    "interpolate": row(
        resampling.Interpolate, SOME, _interpolate, size=SIZES, scale=Setting(several(settings.number), "scales"),
        mode=TEXT, align_corners=FLAG),

    # Losses
    "mse": loss(regression.Mse),
    "l1": loss(regression.L1),
    "huber": loss(regression.Huber, delta=NUMBER),
    "binary_cross_entropy": loss(binary.BinaryCrossEntropy),
    "binary_cross_entropy_with_logits": loss(binary.BinaryCrossEntropyWithLogits),
    "softmax_cross_entropy": loss(distributions.SoftmaxCrossEntropy, axis=INTEGER),
    "cross_entropy": loss(distributions.CrossEntropy, axis=INTEGER),
    "kl_div": loss(distributions.KlDiv, axis=INTEGER),
    "nll": class_loss(classes.Nll),
    "sparse_softmax_cross_entropy": class_loss(classes.SparseSoftmaxCrossEntropy, smoothing=NUMBER),
    "softmax_focal": class_loss(focal.SoftmaxFocal, gamma=NUMBER),
    "binary_focal": loss(focal.BinaryFocal, gamma=NUMBER, alpha=Setting(optional(settings.number))),
    "sigmoid_focal": loss(focal.SigmoidFocal, classes=COUNT, gamma=NUMBER, alpha=NUMBER, scale=NUMBER),
    "ctc": loss(ctc.Ctc, blank=COUNT, zero_infinity=FLAG),
    "dice": loss(dice.Dice, smooth=NUMBER),
    "hinge": loss(hinge.Hinge, margin=NUMBER),
    "cosine": loss(
        embeddings.Cosine, lambda a, target, labels=None, **s: embeddings.Cosine(a, target, labels, **s),
        margin=NUMBER),
    "triplet": loss(
        embeddings.Triplet, lambda a, target, negative, **s: embeddings.Triplet((a, target, negative), **s),
        margin=NUMBER, p=NUMBER, eps=NUMBER, swap=FLAG),
    "info_nce": loss(embeddings.InfoNce),
    "center": row(center.Center, 3, holders.center, state=STATE, alpha=NUMBER, scale=NUMBER, tag=TAG),
    "center_pull": row(guards.CenterPull, 3, builders.center_pull, alpha=NUMBER),
    "counted": row(base.Counted, SOME, lambda *inputs, of: base.Counted(of(inputs)), of=INNER.of("loss")),

    # Derivatives
    "gradient": row(guards.Gradient, SOME, builders.gradient, of=INNER.of("op"), index=COUNT),
    "tangent": row(guards.Tangent, SOME, builders.tangent, of=INNER.of("op"), moving=COUNTS),
    "jacobian": row(calculus.Jacobian, 3),
    "one_element": row(one_element.OneElement, 2, builders.one_element),

    # Loops and branches
    "result": row(results.Result, 1, builders.result, index=COUNT),
    "scan": row(scan.Scan, SOME, holders.loop(scan.Scan), **SCANS),
    "vmap": row(vmap.Vmap, SOME, holders.loop(vmap.Vmap), **SCANS),
    "while_loop": row(while_loop.WhileLoop, SOME, holders.loop(while_loop.WhileLoop), **LOOPS),
    "room": row(while_loop.Room, 0, loop=Setting("loop", "location")),
    "has_room": row(while_loop.HasRoom, 2, builders.has_room),
    "one_boolean": row(branches.OneBoolean, 1, what=TEXT),
    "cond": row(branches.Cond, SOME, holders.call(branches.Cond), **CALLS),
    "recompute": row(branches.Recompute, ANY, holders.call(branches.Recompute), **CALLS),
    "inline": row(branches.Inline, ANY, holders.call(branches.Inline), **CALLS),
    "custom_gradient": row(
        custom.CustomGradient, ANY, holders.custom_gradient, **CALLS, rule=BODY, ruled=COUNTS,
        arguments=COUNT.of("argument_count")),
}
# fmt: on

# By exact class, since a subclass may compute anything. Of two rows for one class, the later is the usual one.
NAMES = {each.kind: name for name, each in TABLE.items()}
NAMES |= {composite.Gradient: "gradient", composite.Tangent: "tangent", joining.Share: "share"}
NAMES |= {center.CenterPull: "center_pull"}
