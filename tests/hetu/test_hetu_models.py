"""Model files in Hetu's manner learn on every backend, run as Hetu's scripts run them."""

import numpy as np
import pytest

import minigraph as ht
from tests.hetu.models import classifiers, recommender


def fed_by_loaders(values, batch):
    return ht.dataloader_op([ht.Dataloader(values[:-32], batch, "train", shuffle=True), [values[-32:], 16, "validate"]])


def train_and_validate(executor, loss, y, y_, train_op, epochs):
    """The predictions and labels of the held-out samples."""
    executor = executor({"train": [loss, y, y_, train_op], "validate": [loss, y, y_]}, seed=1)
    losses = []
    for _ in range(epochs * executor.get_batch_num("train")):
        loss_val, _, _, _ = executor.run("train", eval_node_list=[loss, y, y_, train_op])
        losses.append(loss_val.asnumpy()[0])
    assert np.mean(losses[-4:]) < losses[0] / 2
    batches = [
        executor.run("validate", convert_to_numpy_ret_vals=True) for _ in range(executor.get_batch_num("validate"))
    ]
    return [np.concatenate([batch[i] for batch in batches]) for i in (1, 2)]


@pytest.mark.parametrize("model", ["logistic_regression", "cnn", "lstm", "attention"])
def test_classifiers_learn(executor, model):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 96)
    images = rng.normal(size=(3, 36))[labels] + rng.normal(0, 0.5, (96, 36))
    x, y_ = fed_by_loaders(images, 16), fed_by_loaders(np.eye(3)[labels], 16)
    loss, y = getattr(classifiers, model)(x, y_)
    train_op = ht.optim.MomentumOptimizer(learning_rate=0.1, momentum=0.7).minimize(loss)
    scores, truth = train_and_validate(executor, loss, y, y_, train_op, epochs=6)
    np.testing.assert_array_equal(truth.argmax(1), labels[-32:])
    assert np.mean(scores.argmax(1) == labels[-32:]) >= 0.9


def test_a_recommender_learns(executor):
    rng = np.random.default_rng(0)
    numbers, ids = rng.normal(size=(224, 2)), rng.integers([0, 6], [6, 12], (224, 2))
    clicks = (rng.normal(0, 2, 12)[ids].sum(1) + numbers[:, 0] > 0)[:, None]
    assert 0.25 < clicks[-32:].mean() < 0.75
    y_ = fed_by_loaders(clicks, 32)
    loss, y, train_op = recommender.wide_and_deep(fed_by_loaders(numbers, 32), fed_by_loaders(ids, 32), y_)
    probabilities, _ = train_and_validate(executor, loss, y, y_, train_op, epochs=6)
    assert np.mean((probabilities > 0.5) == clicks[-32:]) >= 0.85
