"""A small model with every kind of state. fixtures/version1.safetensors comes from it, so keep it as it is."""

import numpy as np

import minigraph as mg
from minigraph import init, layers, lr

IDS = np.arange(22) % 7


class Model:
    def __init__(self):
        self.ids = mg.dataloader_op([mg.Dataloader(IDS, 4, "train", shuffle=True), [IDS, 11, "test"]])
        labels = mg.dataloader_op([mg.Dataloader(IDS % 3, 4, "train", shuffle=True)])
        table = layers.Embedding(7, 3)
        with mg.scope("body"):
            body = [layers.Linear(3, 3), layers.BatchNorm(3), layers.DropOut(0.2), layers.Linear(3, 2)]
        features = layers.Sequence(table, *body, layers.DropOut(0.1))(self.ids)
        head = layers.Linear(2, 3, name="head")
        self.logits = head(features)
        self.loss = mg.losses.sparse_softmax_cross_entropy(self.logits, labels)
        self.loss += mg.losses.center(features, labels, init.zeros((3, 2), "centers"), scale=0.1)

        self.warmup = lr.WarmupScheduler(lr.CosineScheduler(0.05, 20), 2)
        self.plateau = lr.ReduceOnPlateauScheduler(0.1, factor=0.5, patience=1, cooldown=1)
        first, norm, _, second = body
        shares = [
            (mg.optim.AdamOptimizer(self.warmup), [table.embedding_table]),
            (mg.optim.AdamOptimizer(0.01, amsgrad=True), [first.weight_var]),
            (mg.optim.MomentumOptimizer(self.plateau), [second.weight_var]),
            (mg.optim.AdaGradOptimizer(), [second.bias_var]),
            (mg.optim.AMSGradOptimizer(), [norm.scale_var]),
            (mg.optim.AdamWOptimizer(), [norm.bias_var]),
            (mg.optim.LambOptimizer(), [head.weight_var]),
            (mg.optim.SGDOptimizer(lr.FixedScheduler(0.1)), [head.bias_var]),
        ]
        self.train_ops = [optimizer.minimize(self.loss, variables) for optimizer, variables in shares]
        self.groups = {"train": [self.loss, *self.train_ops], "test": [self.logits]}

    def train(self, executor, steps):
        losses = []
        for _ in range(steps):
            losses.append(float(executor.run("train")[0]))
            self.warmup.step()
            self.plateau.step(losses[-1])
        return losses
