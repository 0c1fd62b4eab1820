"""Random nodes, and the seed for every draw that has no executor's seed."""

from typing import TYPE_CHECKING

from minigraph.graph.hetu_calls import left_out
from minigraph.graph.seeds import set_random_seed
from minigraph.ops.random import bernoulli, categorical, gumbel, normal, randint, uniform

__all__ = ["bernoulli", "categorical", "gumbel", "normal", "randint", "set_random_seed", "uniform"]

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "get_np_rand get_seed get_seed_seqnum get_seed_status reset_seed_seqnum step_seqnum": (
                "use set_random_seed. A checkpoint resumes the draws by itself"
            )
        },
    )
