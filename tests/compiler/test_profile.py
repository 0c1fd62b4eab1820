"""What a profile counts, and how it is shown."""

from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse

import minigraph as mg
from minigraph.compiler.profile import Profile, ProfileRow


def moved(profile):
    return sum(row.bytes for row in profile.rows)


def row_in(path, seconds, name="relu"):
    """A row whose time is made up, so that its place in a table is certain."""
    if not path:
        return ProfileRow("kernel", [mg.placeholder(name, (2,))], seconds, 1000)
    with mg.scope(path[0]):
        return row_in(path[1:], seconds, name)


def test_a_lookup_reads_only_its_rows(executor):
    table, ids = mg.init.ones((10_000, 100)), mg.placeholder("ids", (None,), "int32")
    runner = executor([mg.embedding(table, ids)])
    for count in (1, 7):
        profile = runner.profile(feed_dict={ids: np.arange(count)}, repeats=1)
        assert 2 * 400 * count <= moved(profile) <= (2 * 400 + 50) * count  # the rest is for the ids and their check


def test_a_sparse_update_writes_only_its_rows(executor):
    loss = mg.embedding(mg.init.ones((10_000, 100)), [5, 7], sparse=True).sum()
    profile = executor([loss, mg.optim.SGDOptimizer(0.1).minimize(loss)]).profile(repeats=1)
    assert 3 * 800 <= moved(profile) <= 15 * 800


def test_a_sparse_product_reads_only_the_rows_that_it_names(executor):
    matrix = mg.sparse_placeholder("matrix", (2, 10_000))
    runner = executor([mg.sparse_matmul(matrix, mg.init.ones((10_000, 100)))])
    profile = runner.profile(feed_dict={matrix: scipy.sparse.eye(2, 10_000, format="csr", dtype="float32")}, repeats=1)
    assert 2 * 800 <= moved(profile) <= 10 * 800


@pytest.mark.parametrize(
    ("build", "read", "written"),
    [
        (lambda x: x[::10, ::5] * 2, 10 * 20, 10 * 20),
        (lambda x: x[:, 3:4] * x[5], 100 + 100, 100 * 100),
        (lambda x: x * x + x.T, 100 * 100, 100 * 100),
        (lambda x: mg.broadcast_to(x[0], (50, 100)) * 2, 100, 50 * 100),
        (lambda x: x[:2] @ x[:, :8], 2 * 100 + 100 * 8, 2 * 8),
    ],
    ids=["strided", "outer", "thrice", "broadcast", "product"],
)
def test_a_view_counts_each_of_its_elements_once(build, read, written):
    profile = mg.Executor([build(mg.init.ones((100, 100)))], backend="compiled").profile(repeats=1)
    assert moved(profile) == 4 * (read + written)


def test_numpy_reads_only_a_slice():
    (row,) = mg.Executor([mg.init.ones((100, 100))[::10]], backend="numpy").profile(repeats=1).rows
    assert row.bytes == 2 * 4 * 10 * 100


def test_the_bytes_in_a_loop_cover_all_steps_as_its_time_does():
    def outer(h, _):
        return mg.scan(lambda h, _: (mg.tanh(h), None), h, length=3)[0], None

    last, _ = mg.scan(outer, mg.init.ones((100,)), length=7)
    (row,) = (row for row in mg.Executor([last], backend="compiled").profile(repeats=1).rows if "tanh" in row.name)
    assert (row.runs, row.bytes) == (21, 21 * 800)


def test_work_that_values_decide_is_not_guessed():
    x, choice = mg.init.ones((100,)), mg.placeholder("choice", (), "bool")
    chosen = mg.cond(choice, lambda: mg.tanh(x), lambda: mg.exp(x))
    grown = mg.while_loop(lambda h: h[0] < 5, lambda h: mg.softplus(h), x)
    profile = mg.Executor([chosen, grown], backend="compiled").profile(feed_dict={choice: True}, repeats=1)
    taken, other, repeated = (next(x for x in profile.rows if name in x.name) for name in ("tanh", "exp", "softplus"))
    assert [(row.runs, row.bytes) for row in (taken, other, repeated)] == [(1, 800), (0, 0), (None, 800)]
    assert " ? " in str(profile)


def test_the_slowest_come_first_and_scopes_hold_their_inner_ones():
    rows = [row_in(["a", "x"], 1e-6), row_in(["b"], 4e-6), row_in([], 2e-6), row_in(["a", "y"], 13e-6)]
    profile = Profile(list(rows), 2500)
    assert profile.table(top=3).splitlines() == [
        "20.0 µs in 4 parts, with 2.5 kB at the peak",
        "",
        "  µs  share  kB moved  runs  kind    nodes",
        "13.0    65%       1.0     1  kernel  a/y/relu",
        " 4.0    20%       1.0     1  kernel  b/relu",
        " 2.0    10%       1.0     1  kernel  relu",
        " 1.0     5%                          and 1 more",
        "",
        "  µs  share  scope",
        "14.0    70%  a",
        "13.0    65%  a/y",
        " 4.0    20%  b",
        "             and 2 more",
    ]
    assert profile.by_scope == pytest.approx({"a": 14e-6, "a/y": 13e-6, "b": 4e-6, "": 2e-6, "a/x": 1e-6})
    assert "more" not in profile.table(None) and str(profile) == repr(profile) == profile.table()
    assert [row.seconds for row in profile.rows] == [1e-6, 4e-6, 2e-6, 13e-6]
    with pytest.raises(mg.OptionError, match="top"):
        profile.table(0)


def test_a_kernel_belongs_to_the_scope_of_most_of_its_nodes():
    nodes = [row_in([scope], 0, name).nodes[0] for scope, name in [("a", "add"), ("b", "exp"), ("b", "sum")]]
    profile = Profile([ProfileRow("kernel", nodes, 1e-6, 0)], 0)
    assert list(profile.by_scope) == ["b"] == [profile.rows[0].scope]
    assert "b/exp, sum; a/add" in str(profile) and profile.rows[0].name == "a/add, b/exp, b/sum"


def test_a_gradient_counts_for_the_scope_of_its_layer(executor):
    w = mg.init.ones((8, 8))
    with mg.scope("layer"):
        y = mg.tanh(mg.init.ones((8, 8)) @ w)
    assert "(backward) layer/" in str(executor(mg.gradients(y.sum(), [w])).profile(repeats=1))


def test_a_product_in_a_loop_counts_for_its_own_scope():
    w = mg.init.ones((64, 64))

    def step(carry, _):
        with mg.scope("cell"):
            return mg.tanh(carry @ w), None

    last, _ = mg.scan(step, mg.init.ones((32, 64)), None, length=5)
    rows = mg.Executor([last], backend="compiled").profile(repeats=1).rows
    assert [row.name for row in rows if row.kind == "library" and row.runs == 5] == ["cell/matmul"]


def test_a_users_text_stays_text():
    profile = Profile([row_in(['<script>"&'], 1e-6, "\x1b[2J\n<b>")], 0)
    page = ElementTree.fromstring(f"<div>{profile._repr_html_()}</div>")
    assert {tag.tag for tag in page.iter()} == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert r'<script>"&/\x1b[2J\n<b>' in [cell.text for cell in page.iter("td")]
    assert "\x1b" not in str(profile)


def test_a_step_with_no_work_has_a_profile():
    assert str(Profile([], 0)).startswith("0.0 µs in 0 parts")


def test_a_library_call_names_its_routine():
    x = mg.init.ones((64, 64), dtype="float64")
    rows = mg.Executor([mg.tanh(mg.cumsum(x @ x, 0))], backend="compiled").profile(repeats=1).rows
    assert [row.routine for row in rows] == ["mg_gemm (BLAS)", "rows.mg_cumsum_float64", ""]
