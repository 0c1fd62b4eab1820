"""The rows of the op table in which terms cancel, and the absolute error that this leaves.

A small difference of large terms has their rounding errors, which no relative tolerance covers. Each entry is for the
value, the first derivative and the second, in units of the machine epsilon. It is 2 to 5 times the largest error seen,
on any backend, in an element that uses over a quarter of its relative tolerance. An entry far above the size of the
row's terms is no rounding error, but a fault.

The order of NumPy's sums depends on the processor. To see another's errors, set OPENBLAS_CORETYPE, such as to Haswell.
"""

import numpy as np

CANCELLATION = {
    "subtract": (0, 0, 1),
    "whole powers": (0, 0, 10),
    "expm1": (0, 0, 0.05),
    "tanh": (0, 0, 5),
    "log": (0, 0, 2),
    "sigmoid": (0, 0, 0.5),
    "gelu": (0, 0.2, 0),
    "prod axis=1": (0, 0, 2),
    "logsumexp axis=-1": (0, 0, 0.05),
    "log_softmax": (0, 20, 1),
    "softmax axis=1": (0, 1, 0.5),
    "matmul": (5, 50, 0),
    "matmul of transposes": (0, 1, 0),
    "matmul of vectors": (0, 0, 20000),
    "matmul of a batch": (0, 5, 0),
    "matmul by a batch": (0, 0.2, 0),
    "matmul with broadcasting": (0.5, 0, 0),
    "matmul of slices": (1, 0, 50),
    "einsum bij,bkj->bik": (0, 5, 10),
    "einsum ...ij,j,ik": (10, 0, 0),
    "tensordot axes=((1, 2), (2, 0))": (10, 0, 0),
    "sparse_matmul": (0, 0, 2),
    "inv": (0, 0.02, 0.03),
    "conv2d": (10, 100, 200),
    "conv2d stride=(2, 3) padding=(1, 2)": (0, 0, 10),
    "conv2d by single pixels": (0, 0, 10),
    "avg_pool2d size=2": (0, 0, 0.02),
    "avg_pool2d size=2 stride=1 padding=1": (0, 0.5, 0.5),
    "layer_norm": (2, 5, 5),
    "logaddexp": (0, 0, 1),
    "atan": (0, 0, 0.5),
    "tile": (0, 2, 0),
    "norm 2 over (1, 2)": (0, 0, 10),
    "group_norm": (0, 0, 50),
    "conv1d stride=2 padding=1": (3, 0, 30),
    "conv1d stride=2 padding=1 dilation=2 groups=2": (0, 0, 10),
    "conv2d padding=(1, 0) groups=2": (1, 0, 15),
    "conv2d padding=same dilation=(3, 2)": (2, 20, 40),
    "conv3d stride=(1, 2, 2) padding=(0, 1, 1)": (2, 10, 0),
    "conv_transpose2d stride=2 padding=(1, 0) output_padding=(1, 0)": (0.5, 0, 0),
    "interpolate scale=(1.5, 0.7) mode=bilinear": (20, 0, 0),  # positions are float32 too, as in PyTorch
    "interpolate size=(4, 9) mode=bicubic": (20, 0, 0),
    "adaptive_avg_pool1d": (0, 0.1, 0),
    "cosine": (0, 0, 0.03),
    "info_nce temperature=0.5": (0, 0.2, 0.2),
    "adaptive_avg_pool2d": (0.2, 0, 0),
    "attention": (1, 1, 5),
    "attention mask causal=True": (0, 2, 0),
    "attention with a float mask": (0.5, 5, 50),
    "mse divisor": (0, 0, 2000),
    "binary_cross_entropy_with_logits": (0, 0.02, 0),
    "binary_cross_entropy_with_logits pos_weight mask": (0, 0.02, 0),
    "softmax_cross_entropy": (0, 0.1, 0),
    "softmax_cross_entropy mask axis=1 reduction=sum": (0, 50, 50),
    "sparse_softmax_cross_entropy is_grad=True": (0, 0, 0.05),
    "sparse_softmax_cross_entropy ignore_index=-1 label_smoothing=0.2": (0, 0.01, 0),
    "binary_focal": (0, 0.005, 0),
    "binary_focal gamma=0.5 alpha=0.6 reduction=none": (0, 0.1, 0.5),
    "softmax_focal": (0, 0, 0.2),
    "softmax_focal weight gamma=1.5": (0, 2, 0.1),
    "sigmoid_focal num_positives=None num_classes=3": (0, 0, 0.0005),
    "sigmoid_focal num_positives=4 num_classes=2 gamma=0.5 scale=3": (0, 0, 0.5),
}


def allowance(row, dtype, order=0):
    """The absolute error allowed in a row's value, or in its derivative of this order."""
    epsilon = np.finfo("float64" if dtype == "float64" else "float32").eps  # float16 is computed in float32
    return float(epsilon) * CANCELLATION.get(row.name, (0, 0, 0))[order]
