"""For Hetu's op files, which ask `DNNL_LIB[name]` whether a routine of oneDNN was built. None was."""

from collections import defaultdict

DNNL_LIB: dict[str, bool] = defaultdict(bool)
