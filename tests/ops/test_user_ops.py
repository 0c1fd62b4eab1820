"""Ops that users write: in Hetu's manner, and as Elementwise subclasses with a kernel."""

import numpy as np
import pytest

import minigraph as mg


class Cube(mg.Op):
    def __init__(self, x, ctx=None):
        super().__init__(Cube, [x], ctx)

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        assert self.on_cpu and not self.on_gpu and self.raw_ctx is None
        output_val[:] = input_vals[0].asnumpy() ** 3

    def gradient(self, output_grad):
        return [3 * self.inputs[0] ** 2 * output_grad]


class Total(mg.Op):
    """A scaled sum. As in many of Hetu's ops, its gradient is an op of its own, which remembers a shape."""

    def __init__(self, x, scale):
        super().__init__(Total, [x, scale])
        self.calls = 0

    def infer_shape(self, input_shapes):
        assert self.calls >= 0 and all(type(size) is int for size in input_shapes[0])
        return []

    def compute(self, input_vals, output_val, stream_handle=None):
        self.calls += 1
        output_val[:] = input_vals[0].asnumpy().sum() * input_vals[1].asnumpy()

    def gradient(self, output_grad):
        return [Spread(output_grad * self.inputs[1], self.inputs[0]), None]


class Spread(mg.Op):
    def __init__(self, number, like):
        super().__init__(Spread, [number, like])

    def infer_shape(self, input_shapes):
        self.target_shape = input_shapes[1]
        return self.target_shape

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = np.full(self.target_shape, input_vals[0].asnumpy())

    def gradient(self, output_grad):
        return [Total(output_grad, mg.constant(1)), None]


@pytest.mark.parametrize("shape", [(2,), (None,), None])
def test_an_op_runs_between_built_ins_and_differentiates_twice(executor, shape):
    x = mg.placeholder("x", shape)
    y = Cube(x[::-1] + 1) * 2
    (first,) = mg.gradients(y, [x])
    results = executor([y, first, *mg.gradients(first, [x])]).run(feed_dict={x: [0, 1]})
    assert [np.asarray(each).tolist() for each in results] == [[16, 2], [6, 24], [12, 24]]


def test_scalar_outputs_and_none_gradients_under_changing_shapes(executor):
    x, scale = mg.placeholder("x"), mg.placeholder("scale", ())
    y = Total(x, scale)
    run = executor([y, *mg.gradients(y, [x, scale])]).run
    for count in [2, 3, 0, 2]:
        results = run(feed_dict={x: np.ones(count), scale: 5})
        assert [np.asarray(each).tolist() for each in results] == [5 * count, [5] * count, 0]


def test_the_calculus_works_through_a_gradient_op():
    x = mg.placeholder("x", (3,))
    y = Total(Cube(x), mg.constant(2))
    assert mg.check_gradients(y, [x], {x: [1, 2, 3]})
    np.testing.assert_array_equal(mg.evaluate(mg.hessian(y, x), {x: [1, 2, 3]}), np.diag([12, 24, 36]))


def test_an_op_is_never_merged_or_folded(executor):
    one = mg.constant(1.0)
    a, b = Total(one, one), Total(one, one)
    run = executor([a + b + a]).run
    assert [float(run()[0]) for _ in range(3)] == [3] * 3 and a.calls == b.calls == 3


def test_the_dtype_is_the_first_inputs_unless_the_op_says(executor):
    class Rounded(Cube):
        def infer_dtype(self, input_dtypes):
            return "int64"

    x = mg.placeholder("x", (), "float64")
    results = [np.asarray(each) for each in executor([Cube(x), Rounded(x)]).run(feed_dict={x: 1.5})]
    assert [(each.item(), each.dtype) for each in results] == [(3.375, "float64"), (3, "int64")]


def test_an_op_cannot_change_its_inputs(executor):
    class Overwrites(Cube):
        def compute(self, input_vals, output_val, stream_handle=None):
            input_vals[0][:] = 0

    x, fed = mg.placeholder("x"), np.ones(2, "float32")
    with pytest.raises(ValueError, match="read-only") as caught:
        executor([Overwrites(x)]).run(feed_dict={x: fed})
    assert fed.all() and "test_user_ops.py" in caught.value.__notes__[0]


def test_a_gradient_op_reads_what_the_forward_op_saved_in_the_same_step(executor):
    class Saves(Cube):
        def compute(self, input_vals, output_val, stream_handle=None):
            self.slope = 3 * input_vals[0].asnumpy() ** 2
            super().compute(input_vals, output_val)

        def gradient(self, output_grad):
            return [Reads(output_grad, self)]

    class Reads(Cube):
        def __init__(self, output_grad, forward_node):
            super().__init__(output_grad)
            self.forward_node = forward_node

        def compute(self, input_vals, output_val, stream_handle=None):
            output_val[:] = input_vals[0].asnumpy() * self.forward_node.slope

    x = mg.placeholder("x")
    run = executor(mg.gradients(Saves(x).sum(), [x])).run  # nothing asks for the forward value
    assert [np.asarray(run(feed_dict={x: [each]})[0]).item() for each in (1, 2)] == [3, 12]


def test_a_result_that_is_returned_and_not_written_is_refused(executor):
    class Returns(Cube):
        def compute(self, input_vals, output_val, stream_handle=None):
            return input_vals[0].asnumpy() ** 3

    with pytest.raises(mg.DtypeError, match=r"returned its result.*output_val\[:\]"):
        executor([Returns(mg.constant([2.0]))]).run()


def test_a_failing_infer_shape_is_named():
    class Picky(Cube):
        def infer_shape(self, input_shapes):
            assert len(input_shapes[0]) == 2

    x = mg.placeholder("x")
    with pytest.raises(AssertionError) as caught:
        mg.evaluate(Picky(x), {x: [1, 2, 3]})
    assert "shape of 'cube' (made at" in caught.value.__notes__[0] and "[(3,)]" in caught.value.__notes__[0]


@pytest.mark.parametrize("returned", [lambda g: g, lambda g: [g, g], lambda g: [1.0]])
def test_a_malformed_gradient_is_refused(returned):
    class Malformed(Cube):
        def gradient(self, output_grad):
            return returned(output_grad)

    x = mg.placeholder("x")
    with pytest.raises(mg.GradientError, match="a node or None for each of its 1 inputs"):
        mg.gradients(Malformed(x), [x])


def test_a_gradient_of_the_wrong_shape_is_refused():
    class Misshapen(Cube):
        def gradient(self, output_grad):
            return [output_grad[1:]]

    x = mg.placeholder("x", (3,))
    with pytest.raises(mg.ShapeError, match="gradient of 'cube'"):
        mg.gradients(Misshapen(x), [x])


class Blend(mg.Elementwise):
    numpy = staticmethod(lambda x, y, z: x + z * (y - x))
    kernel = "x + z * (y - x)"

    def gradient(self, output_grad):
        x, y, z = self.inputs
        return [output_grad * (1 - z), output_grad * z, output_grad * (y - x)]


class Halved(mg.Elementwise):
    """Hetu's constructor and compute, with a kernel added."""

    kernel = "x / 2"

    def __init__(self, x, ctx=None):
        super().__init__(Halved, [x], ctx=ctx)

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = input_vals[0].asnumpy() / 2


def test_a_kernel_broadcasts_and_is_fused(executor, backend):
    x, share = mg.placeholder("x", (None, 2)), mg.placeholder("share", ())
    y, feeds = Blend(x, [10, 20], share), {x: [[0, 4], [2, 0]], share: 0.25}
    runner = executor({"fused": [2 * Halved(y + 1, mg.cpu())], "gradient": mg.gradients(y, [share])})
    assert np.asarray(runner.run("fused", feed_dict=feeds)[0]).tolist() == [[3.5, 9], [5, 6]]
    assert float(runner.run("gradient", feed_dict=feeds)[0]) == 54
    if backend != "numpy":
        assert [row.kind for row in runner.profile("fused", feeds).rows] == ["kernel"]
