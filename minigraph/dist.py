"""Training in several processes, over MPI."""

from typing import TYPE_CHECKING

from minigraph.graph.hetu_calls import left_out
from minigraph.runtime.parallel.ranks import DataParallel

__all__ = ["DataParallel"]

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "ModelParallel4CNN ModelParallel4LM OneWeirdTrick4CNN MegatronLM FlexFlowSearching OptCNNSearching "
            "GPipeSearching PipeDreamSearching PipeOptSearching": "use DataParallel, since models are not split"
        },
    )
