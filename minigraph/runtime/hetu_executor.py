"""The options and methods that an executor has only for the sake of Hetu's scripts."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from minigraph.compiler.profile import Profile
from minigraph.graph.device import Device
from minigraph.graph.errors import OptionError, check_choice
from minigraph.runtime.parallel.ranks import DataParallel, Ranks

# These tune Hetu's parameter server, memory and streams, or label a logger's run. Scripts pass them in any mode.
WITHOUT_EFFECT = (
    *("bsp", "cache_bound", "cstable_policy", "prefetch", "use_sparse_pull", "dynamic_memory", "enable_lazy"),
    *("overlap", "use_nccl_collectives", "project", "run_id", "run_name"),
)
NO_SUCH_MODE = "minigraph has no parameter-server or pipeline modes, but got {}: leave it out"
REFUSED = {
    **dict.fromkeys(["pipeline", "gpipe", "pipedream", "use_preduce"], NO_SUCH_MODE),
    "logger": "minigraph has none of Hetu's loggers, but got {}: give a loss a tag, and the executor a log_path",
    "config": "minigraph has no HetuConfig, but got {}: pass its settings to the executor itself",
}


def strategy_for(dist_strategy: Any, comm_mode: Any, options: Mapping[str, Any]) -> Any:
    """The strategy that Hetu's options ask for, unless they ask for something that we lack."""
    for name, value in options.items():
        if name not in WITHOUT_EFFECT and name not in REFUSED:
            raise TypeError(f"Executor got an unexpected keyword argument {name!r}")
        if name in REFUSED and value:
            raise OptionError(REFUSED[name].format(f"{name}={value!r:.60}"))
    if comm_mode not in (None, "AllReduce"):
        raise OptionError(NO_SUCH_MODE.format(f"comm_mode={comm_mode!r}"))
    return DataParallel() if comm_mode is not None and dist_strategy is None else dist_strategy


def flattened(nodes: Any) -> Any:
    """Hetu takes lists of nodes within a list."""
    if not isinstance(nodes, (list, tuple)):
        return nodes
    return [x for item in nodes for x in (flattened(item) if isinstance(item, (list, tuple)) else [item])]


class HetuMethods:
    """The base of Executor, which provides what is only declared here."""

    ctx: Device
    _ranks: Ranks | None
    _groups: dict[str, Any]
    _timed_feeds: dict[str, Any] | None  # with `timing`: what each group was last fed

    def get_batch_num(self, name: str = "default") -> int | None:
        raise NotImplementedError

    def profile(self, name: str | None = None, feed_dict: Mapping[Any, Any] | None = None, repeats: int = 5) -> Profile:
        raise NotImplementedError

    @property
    def batch_num(self) -> int | None:
        """`get_batch_num` of the only group."""
        if len(self._groups) != 1:
            raise OptionError(f"batch_num needs one group, but there are {list(self._groups)}: use get_batch_num")
        return self.get_batch_num(*self._groups)

    @property
    def config(self) -> SimpleNamespace:
        """Where this process stands in its job. Alone, it is rank 0 of 1."""
        ranks = self._ranks or SimpleNamespace(rank=0, size=1, local_rank=0)
        return SimpleNamespace(rank=ranks.rank, nrank=ranks.size, local_rank=ranks.local_rank, context=self.ctx)

    def logOut(
        self, path: str | os.PathLike[str], log_level: str = "node", clear: bool = True, *, name: str = "default"
    ) -> None:
        """Write the `profile` of a group on its last feeds. `{}` in the path stands for the rank."""
        check_choice("log_level", log_level, ["node", "type"])  # fused kernels are neither, so there is one table
        if self._timed_feeds is None or name not in self._timed_feeds:
            raise OptionError(f"no run of {name!r} was timed: make the executor with timing='cpu', and run the group")
        profile = self.profile(name, self._timed_feeds[name])
        with open(os.fspath(path).replace("{}", str(self.config.rank)), "w", encoding="utf-8") as file:
            print(profile, file=file)
        if clear:
            self.clearTimer(name)

    def clearTimer(self, name: str = "default") -> None:
        if self._timed_feeds is not None:
            self._timed_feeds.pop(name, None)
