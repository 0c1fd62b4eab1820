"""Which gradients the page shows, and what it says that they are of."""

import numpy as np
import pytest

import minigraph as mg
from tests.viz.graphs import penalty
from tests.viz.reading import mermaid_labels, page_data


@pytest.fixture
def shown(exported):
    """By the title of a box, its gradients as pairs of a label and numbers."""

    def read(subject, feeds):
        data, found = page_data(exported(subject, ".html", feeds)), {}
        for item in (x for x in data["views"][0]["items"] if "details" in x):
            arrays = [(label, data["arrays"][index]) for label, index in item["details"]["arrays"] if label != "value"]
            found[item["title"]] = [
                (label, np.ravel(x.get("cells", x["text"])).astype(float).tolist()) for label, x in arrays
            ]
        return found | {"note": data["views"][0]["note"]}

    return read


def sgd():
    return mg.optim.SGDOptimizer(1.0)


def test_a_loss_that_holds_a_gradient(shown):
    loss, a, feeds = penalty()
    executor = mg.Executor([loss, sgd().minimize(loss)], backend="numpy")
    found = shown(executor, feeds)
    assert found["a"] == [("gradient of L, which trains it", [4, 132])]
    assert found["t"] == [("gradient of u", [2, 12]), ("gradient of L", [4, 88])]
    assert found["∂u/∂t"] == [("gradient of L", [2, 22])]
    executor.run(feed_dict=feeds)
    assert a.value.tolist() == [1 - 4, 2 - 132]


@pytest.mark.parametrize("in_groups", [False, True])
def test_two_losses_of_one_name_each_train_their_own_variable(shown, in_groups):
    a, b = mg.Variable("a", 2.0), mg.Variable("b", 3.0)
    steps = {"one": [sgd().minimize(mg.square(a * b), [a])], "two": [sgd().minimize(mg.square(a + b), [b])]}
    found = shown(mg.Executor(steps if in_groups else steps["two"] + steps["one"], backend="numpy"), {})
    assert found["a"] == [("gradient of square #1, which trains it", [36]), ("gradient of square #2", [10])]
    assert found["b"] == [("gradient of square #2, which trains it", [10]), ("gradient of square #1", [24])]
    assert found["square #2"] == [("gradient of square #2", [1])]


@pytest.mark.parametrize("limit", [None, 5])
def test_a_clipped_gradient_is_the_one_that_trains(shown, limit):
    w = mg.Variable("w", [3.0, 4.0])
    gradients = mg.gradients(mg.square(w).sum(), [w])
    given = mg.optim.clip_by_global_norm(gradients, limit) if limit else gradients
    clipped = [("gradient given to sgd", [3, 4]), ("gradient of sum", [6, 8])]
    expected = clipped if limit else [("gradient of sum, which trains it", [6, 8])]
    assert shown(sgd().apply_gradients(zip(given, [w])), {})["w"] == expected


def test_a_sparse_table(shown):
    table = mg.Variable("table", [[1.0], [2.0], [3.0]])
    loss = mg.square(mg.embedding(table, mg.placeholder("ids", (3,), "int32"), sparse=True)).sum()
    found = shown(mg.optim.AdamOptimizer().minimize(loss), {"ids": [2, 0, 2]})
    assert found["table"] == [("gradient of sum, which trains it", [2, 0, 12])]


def test_an_output_that_is_no_scalar(shown):
    x = mg.placeholder("x", (2,))
    y = mg.square(mg.negative(x))
    found = shown([*mg.gradients(y, [x]), *mg.gradients(y, [x], np.array([1, 10]))], {x: [1, 2]})
    labels = ["gradient of the sum of square", "gradient of square, weighted by insert_grad"]
    assert found["negative"] == list(zip(labels, [[-2, -4], [-2, -40]]))
    assert found["x"] == list(zip(labels, [[2, 4], [2, 40]]))


def test_many_backward_passes_keep_their_own_gradients_and_say_what_is_missing(shown):
    x = mg.placeholder("x", ())
    y = mg.negative(x)
    found = shown([mg.gradients(y * factor, [x])[0] for factor in range(2, 8)], {x: 1})
    assert [numbers for _, numbers in found["x"]] == [[-factor] for factor in range(2, 8)]
    assert "Of its 6 backward passes, 4 show" in found["note"]


def test_gradients_are_titled_in_every_format(exported):
    x, w = mg.placeholder("x", ()), mg.Variable("w", 1.0)
    y = x * w + mg.sin(x)
    by_x, by_w = mg.gradients(y, [x, w])
    assert {"∂x", "∂w"} < set(mermaid_labels(exported([by_x, by_w], ".mmd")))
    y.name, by_w.name = "f", "mine"
    titles = mermaid_labels(exported([by_w, *mg.gradients(by_x, [x])], ".mmd"))
    assert {"∂f/∂x", "∂(∂f/∂x)/∂x", "mine"} < set(titles)
