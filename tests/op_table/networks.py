"""Convolutions, resizing, norms and activations, against PyTorch."""

import minigraph as mg
from tests.op_table.rows import (
    FLOATS,
    IMAGES,
    N,
    X,
    between,
    row,
)

SIGNALS = (N, 4, 9)


def by_pytorch(function):
    """`function` gets torch.nn.functional, and tensors."""

    def reference(*arrays):
        import torch  # late, since many tests only build the rows

        return function(torch.nn.functional, *(torch.tensor(x.copy()) for x in arrays)).numpy()

    return reference


def as_in_pytorch(name, *inputs, dtypes=(), **options):
    theirs = {"scale_factor" if key == "scale" else key: value for key, value in options.items()}
    label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
    reference = by_pytorch(lambda f, *x: getattr(f, name)(*x, **theirs))
    return row(label, lambda *x: getattr(mg, name)(*x, **options), reference, *inputs, dtypes=dtypes)


ROWS = [
    as_in_pytorch("silu", X, dtypes=FLOATS),
    as_in_pytorch("elu", X, alpha=0.5),
    row(
        "gelu by tanh",
        lambda x: mg.gelu(x, True),
        by_pytorch(lambda f, x: f.gelu(x, approximate="tanh")),
        between(-2, 3, *X),
    ),
    row(
        "rms_norm",
        lambda x, s: mg.rms_norm(x, s),
        by_pytorch(lambda f, x, s: f.rms_norm(x, (19,), s, 1e-6)),
        X,
        (19,),
        dtypes=FLOATS,
    ),
    row(
        "group_norm",
        lambda x, s, b: mg.group_norm(x, 2, s, b),
        by_pytorch(lambda f, x, s, b: f.group_norm(x, 2, s, b)),
        SIGNALS,
        (4,),
        (4,),
    ),
    as_in_pytorch("conv1d", SIGNALS, (3, 4, 2), stride=2, padding=1),
    as_in_pytorch("conv1d", SIGNALS, (6, 2, 3), stride=2, padding=1, dilation=2, groups=2),
    as_in_pytorch("conv2d", IMAGES, (4, 1, 3, 2), padding=(1, 0), groups=2),
    as_in_pytorch("conv2d", IMAGES, (3, 2, 2, 3), padding="same", dilation=(3, 2)),
    as_in_pytorch("conv3d", (N, 2, 3, 4, 5), (3, 2, 2, 1, 2), stride=(1, 2, 2), padding=(0, 1, 1)),
    as_in_pytorch("conv_transpose1d", SIGNALS, (4, 3, 2), padding=1, output_padding=1, dilation=2, groups=2),
    as_in_pytorch("conv_transpose2d", (N, 2, 3, 4), (2, 3, 3, 2), stride=2, padding=(1, 0), output_padding=(1, 0)),
    as_in_pytorch("interpolate", IMAGES, scale=2),
    as_in_pytorch("interpolate", SIGNALS, size=5, mode="linear", align_corners=True),
    as_in_pytorch("interpolate", IMAGES, scale=(1.5, 0.7), mode="bilinear"),
    as_in_pytorch("interpolate", IMAGES, size=(4, 9), mode="bicubic"),
    row(
        "adaptive_avg_pool1d",
        lambda x: mg.adaptive_avg_pool1d(x, 4),
        by_pytorch(lambda f, x: f.adaptive_avg_pool1d(x, 4)),
        SIGNALS,
    ),
    row(
        "adaptive_avg_pool2d",
        lambda x: mg.adaptive_avg_pool2d(x, 3),
        by_pytorch(lambda f, x: f.adaptive_avg_pool2d(x, 3)),
        IMAGES,
    ),
]
