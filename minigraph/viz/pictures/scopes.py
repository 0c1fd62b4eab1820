"""The frames of scopes. A scope has one for its forward nodes, and one for its backward nodes."""

from collections.abc import Container, Hashable

from minigraph.graph.origin import CallScope
from minigraph.viz.pictures.outline import Home, Scope
from minigraph.viz.pictures.picture import Frame
from minigraph.viz.text import printable


class Scopes:
    def __init__(self, optimizers: Container[Scope]) -> None:
        self.optimizers = optimizers
        self._frames: dict[tuple[Hashable, bool], Frame] = {}

    def frame_of(self, home: Home, top: Frame) -> Frame:
        """The innermost frame of a scope within `top`. Those that are missing are made."""
        frame = top
        path: Hashable = top
        for depth, name in enumerate(home.scope, 1):
            path = (path, name, id(name) if isinstance(name, CallScope) else 0)  # each call of a module has a frame
            if (path, home.backward) not in self._frames:
                kind = "optimizer" if home.scope[:depth] in self.optimizers else "scope"
                new = Frame(f"s{len(self._frames)}", printable(name), home.backward, kind)
                self._frames[path, home.backward] = new
                frame.members.append(new)
                if (path, not home.backward) in self._frames:
                    self._frames[path, True].forward = self._frames[path, False]
            frame = self._frames[path, home.backward]
        return frame
