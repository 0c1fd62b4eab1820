"""Factoring matrices, which are the last two axes. LAPACK does the work, on the host.

Each derivative is written with these same ops, so it exists to any order.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import MatrixError, OptionError, ShapeError, check_choice
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.shapes import Shape, broadcast, same_size
from minigraph.ops.broadcast import all_batched, broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.creation import eye, tril, triu
from minigraph.ops.elementwise import promote, stop_gradient, widen
from minigraph.ops.logic import equal, where
from minigraph.ops.size import size
from minigraph.ops.views import moveaxis


def _square(shape: Shape) -> Shape:
    if len(shape) < 2:
        raise ShapeError("expected a matrix, or a batch of them")
    order = same_size(shape[-2], shape[-1], "the two sizes of a square matrix")
    return (*shape[:-2], order, order)


class Lapack(PureOp):
    """A routine on square matrices of float32 or float64."""

    setting_names: ClassVar[tuple[str, ...]] = ()
    fault: ClassVar[str] = "is singular"

    def routine(self, *arrays: Any, **unused: Any) -> Any:
        raise NotImplementedError

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        try:
            output_val[...] = self.routine(*input_vals)
        except np.linalg.LinAlgError:
            at = next(at for at in np.ndindex(input_vals[0].shape[:-2]) if self._fails([x[at] for x in input_vals]))
            fault = self.fault if np.isfinite(input_vals[0][at]).all() else "holds a NaN or an infinity"
            raise MatrixError(f"{describe(self)}: the matrix {f'at position {at} ' if at else ''}{fault}") from None

    def _fails(self, arrays: list[Array]) -> bool:
        try:
            self.routine(*arrays)
        except np.linalg.LinAlgError:
            return True
        return False

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return self.with_inputs(inputs)


class Cholesky(Lapack):
    """The lower triangle L with L·Lᵀ = a."""

    fault = "is not positive definite. If rounding is the cause, use float64, or add a little to its diagonal"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return _square(input_shapes[0])

    def routine(self, a: Array) -> Any:
        return np.linalg.cholesky(a)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        """L⁻ᵀ·Φ(Lᵀ·g)·L⁻¹, where Φ keeps the lower triangle and halves the diagonal."""
        product = self.mT @ tril(output_grad)
        half = Solve(self.mT, (tril(product) + tril(product, -1)) / 2, "upper")
        return [Solve(self.mT, half.mT, "upper").mT]


class SolveMatrices(Lapack):
    """a⁻¹·b, for equal batches. Of a triangular a, the other half is never read."""

    setting_names, linear_inputs = ("form",), (1,)

    def __init__(self, a: Node, b: Node, form: str) -> None:
        super().__init__(a, b)
        self.form = form

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[1]

    def routine(self, a: Array, b: Array) -> Any:
        if self.form == "full":
            return np.linalg.solve(a, b)
        from scipy.linalg import solve_triangular

        pairs = zip(a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:]))
        return np.reshape(
            [solve_triangular(*x, lower=self.form == "lower", check_finite=False) for x in pairs], b.shape
        )

    def gradient(self, output_grad: Node) -> list[Node | None]:
        by_b = SolveMatrices(self.inputs[0].mT, output_grad, _TRANSPOSED[self.form])
        by_a = -by_b @ self.mT
        return [by_a if self.form == "full" else tril(by_a) if self.form == "lower" else triu(by_a), by_b]

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        return super().forward_rule(tangents) if tangents[0] is None else None

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        """If the samples share a, they are further columns, and it is factored once."""
        if batched[0]:
            return self.with_inputs(all_batched(inputs, batched))
        columns = moveaxis(inputs[1], 0, -1)
        together = self.with_inputs([inputs[0], columns.reshape(*columns.known_shape[:-2], -1)])
        return moveaxis(together.reshape(columns.shape), -1, 0)


_TRANSPOSED = {"full": "full", "lower": "upper", "upper": "lower"}


class Solve(Composite):
    """Batches broadcast, and b may be a vector."""

    setting_names = ("form",)

    def __init__(self, a: Any, b: Any, form: str) -> None:
        super().__init__(*promote(a, b))
        self.form = check_choice("form", form, list(_TRANSPOSED))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        a, b = _square(input_shapes[0]), input_shapes[1]
        if not b:
            raise ShapeError("the right-hand side must be a vector or a matrix")
        order = same_size(a[-1], b[-2:][0], "the sizes of the matrix and the right-hand side")
        return (*broadcast(a[:-2], b[:-2]), order, *b[-2:][1:])

    def expand(self, a: Node, b: Node) -> Node:
        if b.ndim == 1:
            return Solve(a, b[:, None], self.form)[..., 0]
        if a.ndim == 2 and b.ndim != 2:  # one factoring serves the whole batch
            columns = moveaxis(b, -2, 0)
            return moveaxis(Solve(a, columns.reshape(a.known_shape[0], -1), self.form).reshape(columns.shape), 0, -2)
        batch = broadcast(a.known_shape[:-2], b.known_shape[:-2])
        whole_a, whole_b = (broadcast_to(widen(x), (*batch, *x.known_shape[-2:])) for x in (a, b))
        return SolveMatrices(whole_a, whole_b, self.form).astype(a.dtype)


class Slogdet(Lapack):
    """Along its last axis: the determinant's sign, and the logarithm of its size."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (*_square(input_shapes[0])[:-2], 2)

    def routine(self, a: Array) -> Any:
        return np.stack(np.linalg.slogdet(a), -1)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad[..., 1, None, None] * inv(self.inputs[0]).mT]


class Eigh(Lapack):
    """A first row of eigenvalues, and beneath each its eigenvector."""

    fault = "has eigenvalues that LAPACK could not find"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        *batch, order, _ = _square(input_shapes[0])
        return (*batch, None if order is None else order + 1, order)

    def routine(self, a: Array) -> Any:
        values, vectors = np.linalg.eigh(a)
        return np.concatenate([values[..., None, :], vectors], -2)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        """Vectors of equal eigenvalues may turn freely into each other, so that turn gets no gradient, and not NaN."""
        values, vectors = self[..., :1, :], self[..., 1:, :]
        gaps = values - values.mT
        turns = where(equal(gaps, 0), 0, vectors.mT @ output_grad[..., 1:, :] / gaps)
        return [(vectors * output_grad[..., :1, :] + vectors @ turns) @ vectors.mT]


class SignAndLog(NamedTuple):
    sign: Node
    logabsdet: Node


class Eigenpairs(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class Symmetric(Composite):
    """(a + aᵀ)/2. A function of this has a symmetric gradient."""

    setting_names, linear_inputs = (), (0,)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return _square(input_shapes[0])

    def expand(self, a: Node) -> Node:
        return a / 2 + a.mT / 2


def cholesky(a: Any, *, upper: bool = False) -> Node:
    (a,) = promote(a)
    lower = Cholesky(Symmetric(widen(a))).astype(a.dtype)
    return lower.mT if upper else lower


def solve(a: Any, b: Any) -> Node:
    return Solve(a, b, "full")


def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False) -> Node:
    """As SciPy's: only the upper triangle of a is read, or with `lower` the lower. `trans` solves with aᵀ."""
    if trans not in (0, 1, "N", "T"):
        raise OptionError(f"trans must be 0, 1, 'N' or 'T', but got {trans!r}")
    form = "lower" if lower else "upper"
    return Solve(a, b, form) if trans in (0, "N") else Solve(promote(a, b)[0].mT, b, _TRANSPOSED[form])


def inv(a: Any) -> Node:
    (a,) = promote(a)
    return solve(a, eye(size(a, -1), dtype=a.dtype))


def slogdet(a: Any) -> SignAndLog:
    (a,) = promote(a)
    both = Slogdet(widen(a)).astype(a.dtype)
    return SignAndLog(stop_gradient(both[..., 0]), both[..., 1])


def eigh(a: Any) -> Eigenpairs:
    """The eigenvalues in rising order, and the eigenvectors as columns."""
    (a,) = promote(a)
    both = Eigh(Symmetric(widen(a))).astype(a.dtype)
    return Eigenpairs(both[..., 0, :], both[..., 1:, :])
