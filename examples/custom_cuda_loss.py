"""A loss of your own that launches its own CUDA kernel: log-cosh, which fits a line through outliers."""

import argparse
from functools import cache

import numpy as np

import minigraph as mg

THREADS = 256
SOURCE = """
__global__ void log_cosh(const float *prediction, const float *target, float *terms, long long count) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float distance = fabsf(prediction[i] - target[i]);
    terms[i] = distance + log1pf(expf(-2 * distance)) - logf(2.0f);  // cosh itself would overflow
}
"""


@cache
def kernel_on(device):
    """A module belongs to one GPU. Inside `compute`, that GPU's context is current."""
    from pycuda.compiler import SourceModule

    return SourceModule(SOURCE).get_function("log_cosh")


class LogCosh(mg.Op):
    """log cosh(prediction − target), for each element: half the square nearby, and the distance far away."""

    supports_gpu = True  # on a GPU, `compute` gets device arrays and a stream

    def __init__(self, prediction, target):
        # Nothing checks a kernel's arguments, so the op makes sure of their dtype and shape.
        super().__init__(LogCosh, [prediction.astype("float32"), target.astype("float32")])

    def infer_shape(self, input_shapes):
        if input_shapes[0] != input_shapes[1]:
            raise mg.ShapeError(f"prediction and target must have the same shape, but have {input_shapes}")
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        prediction, target = input_vals
        if self.on_cpu:
            difference = prediction.asnumpy() - target.asnumpy()
            output_val[:] = np.logaddexp(difference, -difference) - np.log(2)
        elif output_val.size:  # CUDA refuses an empty grid
            count, kernel = output_val.size, kernel_on(output_val.ctx)
            grid, block = ((count + THREADS - 1) // THREADS, 1), (THREADS, 1, 1)
            kernel(prediction, target, output_val, np.int64(count), grid=grid, block=block, stream=stream_handle)

    def gradient(self, output_grad):
        """Built from ordinary nodes, which are fused with the rest of the backward pass."""
        slope = output_grad * mg.tanh(self.inputs[0] - self.inputs[1])
        return [slope, -slope]


def fit_line(loss_of, xs, ys, ctx, steps):
    x, y = mg.placeholder("x", (None,)), mg.placeholder("y", (None,))
    slope, offset = mg.Variable("slope", 0.0), mg.Variable("offset", 0.0)
    loss = loss_of(slope * x + offset, y)
    executor = mg.Executor([loss, mg.optim.SGDOptimizer(0.4).minimize(loss)], ctx)
    for _ in range(steps):
        value, _ = executor.run(feed_dict={x: xs, y: ys})
    return f"y = {slope.value:.2f}·x + {offset.value:.2f}, with a loss of {float(value):.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    ctx = mg.gpu(0) if parser.parse_args().device == "gpu" else mg.cpu()

    random = np.random.default_rng(0)
    xs = random.normal(size=1000)
    ys = 2 * xs + 1 + random.normal(0, 0.1, 1000)
    ys[::20] += 100
    print("The points lie on y = 2·x + 1, but one in twenty is 100 too high.")
    print("Squared error:", fit_line(mg.losses.mse, xs, ys, ctx, 60))
    print("Log-cosh:", fit_line(lambda *pair: LogCosh(*pair).mean(), xs, ys, ctx, 60))


if __name__ == "__main__":
    main()
