"""Reading and writing the one safetensors file of a checkpoint."""

import os
from collections.abc import Mapping

from minigraph.graph.dtypes import Array, bfloat16
from minigraph.graph.errors import CheckpointError
from minigraph.graph.whole_file import write_whole

FORMAT, VERSION = "minigraph", 1
PLACE = "place/"  # in the metadata, followed by a variable's key
KEY = "key/"  # in the metadata, followed by a path


class State(dict[str, Array]):
    """Named arrays. `places` has fingerprints of where in the graph each variable with a namesake stands."""

    def __init__(self, arrays: Mapping[str, Array] | None = None, places: Mapping[str, str] | None = None) -> None:
        super().__init__(arrays or {})
        self.places = dict(places or {})
        self.is_partial = False  # saved with `variables=`
        self.own_keys: dict[str, str] = {}  # for entries that are named by path: the executor's keys, or ""


class CheckpointIOError(CheckpointError, OSError):
    """A file that the system could not read or write."""


class CheckpointNotFoundError(CheckpointIOError, FileNotFoundError):
    """There is no such file."""


def write(path: str, state: State) -> None:
    from safetensors.numpy import save  # late, to keep importing minigraph fast

    notes = {PLACE + key: place for key, place in state.places.items()}
    notes |= {KEY + name: key for name, key in state.own_keys.items()}
    notes |= {"partial": "true"} if state.is_partial else {}
    write_content(path, save(dict(state), {"format": FORMAT, "format_version": str(VERSION)} | notes))


def write_content(path: str, content: bytes) -> None:
    target = os.path.realpath(path)  # a link stays a link
    if os.path.exists(target) and not os.path.isfile(target):  # such as a folder or a pipe, which must not be replaced
        raise CheckpointIOError(f"cannot save {path}: it exists, and is not a regular file")
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        write_whole(target, content)
    except OSError as error:
        raise CheckpointIOError(f"cannot save {path}: {error.strerror}. An earlier file is as it was") from error


def read(path: str, from_anywhere: bool = False) -> State:
    """With `from_anywhere`, the file need not be a checkpoint of ours."""
    from safetensors import SafetensorError, safe_open

    try:
        with open(path, "rb") as file:  # first, since Python's errors are clearer than those of safetensors
            start = file.read(9)
        with safe_open(path, "numpy") as content:  # type: ignore[no-untyped-call, unused-ignore]
            metadata = content.metadata() or {}
            if not from_anywhere or metadata.get("format") == FORMAT:
                _check_format(path, metadata)
            if any(content.get_slice(key).get_dtype() == "BF16" for key in content.keys()):  # noqa: SIM118
                bfloat16()  # makes it known to NumPy
            state = State({key: content.get_tensor(key) for key in content.keys()})  # noqa: SIM118 (no dict)
            state.places, state.own_keys = _under(PLACE, metadata), _under(KEY, metadata)
            state.is_partial = "partial" in metadata
            return state
    except OSError as error:
        kind = CheckpointNotFoundError if isinstance(error, FileNotFoundError) else CheckpointIOError
        raise kind(f"cannot load {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        what = "it is truncated or damaged" if start[8:] in (b"{", b"") else "it is not a safetensors file"
        raise CheckpointError(f"cannot load {path}: {what} ({error})") from None
    except (TypeError, AttributeError) as error:  # how safetensors reports 8-bit floats
        raise CheckpointError(f"cannot load {path}: it holds a dtype that NumPy lacks ({error})") from None


def _under(start: str, metadata: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(start): text for key, text in metadata.items() if key.startswith(start)}


def _check_format(path: str, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CheckpointError(
            f"cannot load {path}: it is a safetensors file, but not a minigraph checkpoint. "
            "To use its arrays, pass safetensors.numpy.load_file(path) to load_dict"
        )
    version = metadata.get("format_version", "")
    if version != str(VERSION):
        advice = "a newer minigraph wrote it, so upgrade" if version.isdecimal() and version > "1" else "it is damaged"
        raise CheckpointError(f"cannot load {path}: its format version is {version!r:.20}, not {VERSION}; {advice}")
