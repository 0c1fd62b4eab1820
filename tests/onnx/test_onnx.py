"""Each row of the op table passes ONNX's full check, and onnxruntime computes from it what minigraph does."""

import dataclasses
import os
import re

import onnx
import pytest

import minigraph as mg
from tests.onnx.helpers import assert_matches, exported
from tests.op_table import ROWS

# The rows that cannot be exported with a free batch, and the op that the error names. With fixed sizes they can.
NEED_FIXED_SIZES = {
    "sparse_softmax_cross_entropy is_grad=True": "sparse_softmax_cross_entropy_gradient",
    "sigmoid_focal num_positives=None num_classes=3": "sigmoid_focal",
    "sigmoid_focal num_positives=4 num_classes=2 gamma=0.5 scale=3": "sigmoid_focal",
    "center": "center",
}
NEED_FIXED_CLASSES = {"nll", "sparse_softmax_cross_entropy", "softmax_focal"}
FACTORINGS = {"cholesky", "solve", "solve_triangular", "inv", "slogdet", "eigh"}
NO_FLOAT64_KERNEL = {"erf", "gelu", "conv2d", "avg_pool2d"}  # in onnxruntime


def rows(wanted, among=None):
    among = among or [row for row in ROWS if not needs_factoring(row)]
    return pytest.mark.parametrize("row", list(filter(wanted, among)), ids=lambda row: row.name)


def needs_factoring(row):
    return kind(row) in FACTORINGS or row.name == "norm 2 over (1, 2)"


def kind(row):
    return row.name.split()[0]


def check_row(row, path, shapes, dtype="float32", batches=(5, 2)):
    built = row.build(dtype, shapes=shapes)
    session = exported(built.output, path, built.feeds)
    for batch in batches:
        feeds = dict(zip(built.inputs, row.build(dtype, batch).feeds.values()))
        assert_matches(session, [built.output], feeds, dtype)


@rows(lambda row: row.name not in NEED_FIXED_SIZES)
@pytest.mark.parametrize("shapes", ["batch", "none"])
def test_row_with_a_free_batch(row, shapes, path):
    if shapes == "none" and any("N" in spec.shape[1:] for spec in row.inputs):
        shapes = "rank"  # an example frees only the first axis
    check_row(row, path, shapes, batches=(5, 2, 1))


@rows(lambda row: row.name not in NEED_FIXED_SIZES and kind(row) not in NEED_FIXED_CLASSES)
def test_row_with_every_size_free(row, path):
    check_row(row, path, "rank")


@rows(lambda row: True)
def test_row_with_fixed_sizes(row, path):
    check_row(row, path, "known", batches=[5])


@rows(lambda row: row.dtypes and row.name not in NEED_FIXED_SIZES)
def test_row_in_other_dtypes(row, path):
    for dtype in row.dtypes:
        if dtype == "float64" and kind(row) in NO_FLOAT64_KERNEL:
            mg.onnx.export(row.build(dtype, shapes="batch").output, path)
            onnx.checker.check_model(path, full_check=True)
        else:
            check_row(row, path, "batch", dtype)


@pytest.mark.parametrize(("name", "op"), NEED_FIXED_SIZES.items())
def test_row_that_needs_fixed_sizes_is_refused_by_name(name, op, path):
    (row,) = (row for row in ROWS if row.name == name)
    with pytest.raises(mg.OptionError, match=re.escape(f"cannot export '{name}/{op}'") + ".*op_table.*free sizes"):
        mg.onnx.export(row.build(shapes="batch").output, path)
    assert os.listdir(path.parent) == []


@rows(lambda row: row.name not in NEED_FIXED_SIZES and kind(row) in NEED_FIXED_CLASSES)
def test_a_free_number_of_classes_is_refused_by_name(row, path):
    with pytest.raises(mg.OptionError, match=f"/{kind(row)}'.*number of classes"):
        mg.onnx.export(row.build(shapes="rank").output, path)


@rows(needs_factoring, ROWS)
def test_a_factoring_is_refused_by_name(row, path):
    with pytest.raises(mg.OptionError, match=re.escape(f"cannot export '{row.name}/") + ".*no operator.*mg.evaluate"):
        mg.onnx.export(row.build(shapes="batch").output, path)


@rows(lambda row: "float16" in row.dtypes and row.name not in NEED_FIXED_SIZES)
def test_row_in_bfloat16(row, path):
    """onnxruntime cannot exchange bfloat16 with NumPy, so the casts are in the graph."""

    def op(*inputs):
        output = row.op(*(x.astype("bfloat16") if x.dtype == "float32" else x for x in inputs))
        return output.astype("float32") if output.dtype.name == "bfloat16" else output

    built = dataclasses.replace(row, op=op).build(shapes="batch")
    assert_matches(exported(built.output, path), [built.output], built.feeds, "bfloat16")
