"""The op table's checks, for the rows of losses that are too slow for every run."""

import pytest

import minigraph as mg
from tests.op_table import BATCH
from tests.op_table.losses import WITH_OPTIONS
from tests.ops import test_ops
from tests.transforms import test_every_op

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("row", WITH_OPTIONS, ids=lambda row: row.name)
def test_values_derivatives_and_transforms(row, random):
    test_ops.test_shapes_and_values(row)
    test_ops.test_other_dtypes_and_batch_sizes(row)
    test_ops.test_derivatives_match_finite_differences(row, "none")
    test_every_op.test_forward_mode_matches_finite_differences(row, "none", random)
    test_every_op.test_each_sample_gets_its_own_value_and_gradient(row, mg.vmap)


def test_backend_agrees_with_numpy(executor, backend):
    if backend == "numpy":
        pytest.skip("it is the reference")
    test_ops.compare_with_numpy(executor, WITH_OPTIONS, "float64", BATCH, order=2)
