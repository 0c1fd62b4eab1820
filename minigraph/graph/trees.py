"""Trees: a node, None, or nested tuples, lists and dicts of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_tree(function, branch) for key, branch in tree.items()}
    if isinstance(tree, (tuple, list)):
        branches = [map_tree(function, branch) for branch in tree]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    return None if tree is None else function(tree)


def leaves_by_path(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf, with the indices that lead to it, such as "[0]['h']"."""
    if isinstance(tree, (Mapping, tuple, list)):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves_by_path(branch, f"{path}[{key!r}]")
    elif tree is not None:
        yield path, tree


def leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in leaves_by_path(tree)]


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """The same tree, with the next items of `new` as its leaves."""
    items = iter(new)
    return map_tree(lambda leaf: next(items), tree)


def leaves_like(tree: Any, like: Any) -> list[Any] | None:
    """The leaves in the order of `like`'s, or None if the trees differ. Lists count as tuples."""
    found, wanted = dict(leaves_by_path(tree)), dict(leaves_by_path(like))
    return [found[path] for path in wanted] if found.keys() == wanted.keys() else None


def outline(tree: Any) -> str:
    """For messages, as in "(node, {'h': node})"."""
    return repr(map_tree(lambda leaf: ..., tree)).replace("Ellipsis", "node")
