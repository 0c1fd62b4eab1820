"""Inputs that feed themselves, batch by batch, from arrays in memory."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, as_dtype
from minigraph.graph.errors import DtypeError, FeedError, OptionError, ShapeError, check_integer
from minigraph.graph.hetu_calls import hetus_order, left_out
from minigraph.graph.leaves import check_name, stored_as
from minigraph.graph.locks import state_at_rest
from minigraph.graph.node import Node, describe
from minigraph.runtime.cursors import Batches, Cursor

__all__ = ["Dataloader", "dataloader_op"]


class Dataloader:
    """Samples along the first axis of `raw_data`, for the group `name` (or for each in a list of names).

    `func` is applied once, to all the data, and `batch_func` to each batch. The first epoch begins at batch `offset`.
    """

    @hetus_order("offset dtype", first_is=Integral)
    def __init__(
        self,
        raw_data: Any,
        batch_size: int,
        name: str | Iterable[str] = "default",
        func: Callable[[Any], Any] | None = None,
        batch_func: Callable[[Any], Any] | None = None,
        shuffle: bool = False,
        drop_last: bool = True,
        dtype: Any = np.float32,
        *,
        offset: int = 0,
    ) -> None:
        self.name = tuple(map(check_name, name)) if isinstance(name, (list, tuple)) else check_name(name)
        self.batch_size = check_integer("batch_size", batch_size, 1)
        self.dtype = as_dtype(dtype)
        for role, function in (("func", func), ("batch_func", batch_func)):
            if function is not None and not callable(function):
                raise OptionError(f"{role} must be a function, but got {function!r:.60}")
        self._batch_func, self._shuffle, self._drop_last = batch_func, bool(shuffle), bool(drop_last)
        try:
            self._data = stored_as(
                raw_data if func is None else func(raw_data), self.dtype, f"the loader {self.name!r}"
            )
        except DtypeError as error:
            raise DtypeError(f"the data of the loader {self.name!r}: {error}") from None
        if self._data.ndim == 0 or len(self._data) == 0:
            raise ShapeError(f"the loader {self.name!r} has no samples: its data has shape {self._data.shape}")
        if self.get_batch_num() == 0:
            raise OptionError(
                f"the loader {self.name!r} has {len(self._data)} samples, which is less than one batch of "
                f"{self.batch_size}: use a smaller batch, or drop_last=False"
            )
        self._offset = offset if check_integer("offset", offset, 0) < self.get_batch_num() else 0

    def get_batch_num(self) -> int:
        """The number of batches in an epoch."""
        whole, rest = divmod(len(self._data), self.batch_size)
        return whole + bool(rest and not self._drop_last)

    def _batch(self, cursor: Cursor, rank: int, ranks: int) -> Any:
        epoch, number = divmod(cursor.position, self.get_batch_num())
        start = number * self.batch_size
        count = min(self.batch_size, len(self._data) - start)
        span = slice(start + count * rank // ranks, start + count * (rank + 1) // ranks)
        batch = self._data[span if cursor.seed is None else cursor.order(epoch, len(self._data))[span]]
        if self._batch_func is None:
            return batch
        with state_at_rest():
            return self._batch_func(batch.copy())  # it may write to its argument


class _LoaderInput(Batches):
    def __init__(self, loaders: list[Dataloader], ctx: Device | None) -> None:
        self._loaders: dict[str, Dataloader] = {}
        for loader in loaders:
            for group in [loader.name] if isinstance(loader.name, str) else loader.name:
                if self._loaders.setdefault(group, loader) is not loader:
                    raise OptionError(f"two loaders are named {group!r}: name each for the group that it feeds")
        kinds = sorted({str(loader.dtype) for loader in loaders})
        if len(kinds) > 1:
            raise DtypeError(f"the loaders of one input must have one dtype, but have {' and '.join(kinds)}")
        samples = {None if loader._batch_func else loader._data.shape[1:] for loader in loaders}
        sample = samples.pop() if len(samples) == 1 else None
        super().__init__("dataloader", None if sample is None else (None, *sample), loaders[0].dtype, ctx)
        self._cursors = {group: Cursor(self) for group in self._loaders}
        for group, loader in self._loaders.items():
            self._cursors[group].load_dict({"position": loader._offset})

    def get_batch_num(self, name: str = "default") -> int:
        return self._loader(name).get_batch_num()

    def _loader(self, group: str) -> Dataloader:
        if group not in self._loaders:
            raise FeedError(f"{describe(self)} has no loader for the group {group!r}, only for {list(self._loaders)}")
        return self._loaders[group]

    def _shuffles(self, group: str) -> bool:
        return self._loader(group)._shuffle

    def _division(self, group: str) -> tuple[int, int, int]:
        loader = self._loader(group)
        return len(loader._data), loader.batch_size, loader.get_batch_num()

    def _read(self, group: str, shard: tuple[int, int]) -> Array:
        return self._loader(group)._batch(self._cursors[group], *shard)  # type: ignore[no-any-return]

    def _follow(self, group: str, finished: Array | None) -> None:
        self._cursors[group].follow(finished)


def dataloader_op(dataloaders: Iterable[Any], dtype: Any = None, ctx: Device | None = None) -> Node:
    """An input fed by the loader whose name matches the group that is run.

    Each item is a Dataloader, or a list or dict of its arguments, for which `dtype` is the default.
    """
    items = [dataloaders] if isinstance(dataloaders, Dataloader) else list(dataloaders)
    if not items:
        raise OptionError("dataloader_op needs at least one loader")
    node = _LoaderInput([_as_loader(item, {} if dtype is None else {"dtype": dtype}) for item in items], ctx)
    if dtype is not None and node.dtype != as_dtype(dtype):
        raise DtypeError(f"dataloader_op got dtype {as_dtype(dtype)}, but its loaders have {node.dtype}")
    return node


def _as_loader(item: Any, defaults: dict[str, Any]) -> Dataloader:
    if isinstance(item, Dataloader):
        return item
    if isinstance(item, Mapping):
        return Dataloader(**{**defaults, **item})
    if isinstance(item, (list, tuple)):
        return Dataloader(*item, **defaults)
    raise DtypeError(f"expected a Dataloader, or a list or dict of its arguments, but got a {type(item).__name__}")


if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "mnist cifar10 cifar100 normalize_cifar tf_normalize_cifar": "load the data set yourself, as NumPy arrays",
            "GNNDataLoaderOp": "make a Variable without a value, and feed it each graph's arrays",
            "convert_to_one_hot": "use np.eye(classes)[labels], or one_hot_op",
        },
    )
