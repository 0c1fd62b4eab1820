"""Choosing which frames to draw as one box, so that a picture of any graph stays small."""

import itertools
import re
from collections.abc import Hashable

from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture
from minigraph.viz.text import count_text

MIN_REPEATS = 4  # fewer equal blocks are drawn one by one
PART_SIZE = 20  # members of a part of a frame that is too long to draw


def fold_to_depth(picture: Picture, depth: int) -> None:
    """Fold the scopes and bodies that lie deeper than `depth`, optimizers, and repeated blocks."""
    levels = {picture.root: 0}
    for item, parent in picture.root.walk():
        if isinstance(item, Frame):
            levels[item] = levels[parent] + (item.kind != "branch")  # branches open with their op
            item.folded = item.kind == "optimizer" or (levels[item] > depth and item.kind != "branch")
    _gather_repeats(_frames(picture.root))


def fold_to_fit(picture: Picture, room: int, longest: int) -> None:
    """Fold optimizers. If more than `room` boxes are left, fold repeated blocks and deep scopes, down to half as many.

    A frame with more than `longest` members is cut into parts. Bodies stay folded, and each has that room to itself.
    """
    for frame in _frames(picture.root):
        frame.folded = frame.kind in ("optimizer", "body")
    tops = [frame for frame in _frames(picture.root) if frame is picture.root or frame.kind in ("body", "branch")]
    crowded = [top for top in tops if visible_count(top) > room]
    for top in crowded:
        _gather_repeats([top, *_open_scopes(top)])
    cut_into_parts(picture, longest)
    for top in crowded:
        if visible_count(top) > room // 2:
            _fold_deep_scopes(top, room // 2)  # a few whole scopes tell more than many half opened ones


def _open_scopes(top: Frame) -> list[Frame]:
    """Those in sight, but not those in a branch."""
    found = [top]
    for frame in found:
        found += [x for x in frame.members if isinstance(x, Frame) and not x.folded and x.kind != "branch"]
    return found[1:]


def _fold_deep_scopes(root: Frame, room: int) -> None:
    may_open = set(_open_scopes(root))
    for frame in may_open:
        frame.folded = True
    # Open level by level, and frames of one name together, so that equal blocks look equal both ways.
    count, level = len(root.members), [root]
    while level:
        by_name: dict[str, list[Frame]] = {}
        for member in (member for frame in level for member in frame.members):
            if isinstance(member, Frame) and member in may_open:
                by_name.setdefault(re.sub(r"\d+", "", member.title), []).append(member)
        level = []
        for frames in by_name.values():
            more = sum(len(frame.members) - 1 for frame in frames)
            if count + more <= room:
                count += more
                level += frames
        for frame in level:
            frame.folded = False


def cut_into_parts(picture: Picture, longest: int) -> None:
    """Give long frames folded parts. Members are in topological order, so a part is a stretch of the graph."""
    for frame in _frames(picture.root):
        if len(frame.members) <= longest:
            continue
        while len(frame.members) > PART_SIZE:
            parts: list[Box | Frame] = []
            for start in range(0, len(frame.members), PART_SIZE):
                members = frame.members[start : start + PART_SIZE]
                backward = all(member.backward for member in members)
                title = f"part {len(parts) + 1}"
                parts.append(Frame(f"p{members[0].id}", title, backward, "part", members, folded=True))
            frame.members = parts


def drop_shape_arrows(picture: Picture) -> None:
    """An arrow that carries only a shape is clutter, unless nothing else ties one of its ends to the graph."""
    carrying = [arrow for arrow in picture.arrows if arrow.kind != "shape"]
    read, reading = {arrow.source for arrow in carrying}, {arrow.target for arrow in carrying}
    picture.arrows = [x for x in picture.arrows if x.kind != "shape" or x.source not in read or x.target not in reading]


def visible_count(root: Frame) -> int:
    return sum(isinstance(item, Box) or item.folded for item, _ in root.walk(skip_folded=True))


def folded_box(frame: Frame) -> Box:
    boxes = frame.boxes()
    lines, kind = (frame.lines, "body") if frame.kind == "body" else ([count_text(len(boxes), "node")], "folded")
    return Box(frame.id, frame_title(frame), lines, kind, frame.backward, any(box.highlighted for box in boxes))


def frame_title(frame: Frame) -> str:
    return f"{frame.title} (backward)" if frame.backward else frame.title


def heading(frame: Frame) -> str:
    """What is written on an open frame."""
    return ": ".join([frame_title(frame), *frame.lines[:1]])


def visible_arrows(picture: Picture) -> list[Arrow]:
    """The arrows, with each end that lies in a folded frame moved to that frame."""
    shown_as: dict[str, str] = {}
    for item, _ in picture.root.walk(skip_folded=True):
        if isinstance(item, Frame) and item.folded:
            shown_as |= {box.id: item.id for box in item.boxes()}
    quiet = {frame.id for frame in _frames(picture.root) if hides_saved_arrows(frame)}
    arrows = []
    merged: dict[tuple[str, str], Arrow] = {}
    for arrow in picture.arrows:
        source, target = (shown_as.get(end, end) for end in arrow[:2])
        if (source, target) == arrow[:2]:
            arrows.append(arrow)
        elif target in quiet and arrow.kind in ("saved", "shape") and not arrow.highlighted:
            continue
        elif source != target and (arrow.kind != "shape" or (source, target) not in merged):
            highlighted = arrow.highlighted or merged.get((source, target), arrow).highlighted
            merged[source, target] = Arrow(source, target, arrow.kind, highlighted)
    return arrows + list(merged.values())


def hides_saved_arrows(frame: Frame) -> bool:
    """An optimizer reads every weight, and a backward scope its forward one. Once folded, that goes without saying."""
    return frame.kind == "optimizer" or (frame.backward and frame.kind in ("scope", "repeats"))


def _frames(root: Frame) -> list[Frame]:
    return [root, *(item for item, _ in root.walk() if isinstance(item, Frame))]


def _gather_repeats(frames: list[Frame]) -> None:
    """Of sibling scopes that differ only in their numbers, keep the first, and fold the others into one frame."""
    for frame in frames:
        alike: dict[Hashable, list[Frame]] = {}
        for member in frame.members:
            if isinstance(member, Frame) and member.kind == "scope":
                alike.setdefault(_pattern(member), []).append(member)
        moved: dict[Box | Frame, Frame] = {}
        for blocks in alike.values():
            if len(blocks) >= MIN_REPEATS:
                first, *others = blocks[::-1] if blocks[0].backward else blocks
                title = f"{others[0].title} … {others[-1].title} ({len(others)} like {first.title})"
                repeats = Frame(f"r{first.id}", title, first.backward, "repeats", [*others], folded=True)
                for block in others:
                    moved[block], block.folded = repeats, True
        frame.members = list(dict.fromkeys(moved.get(member, member) for member in frame.members))


def _pattern(frame: Frame) -> Hashable:
    """Titles without their numbers, and shapes. Values may differ."""
    # Backward scopes fold as their forward ones do. They differ themselves, as the last block has one sum less.
    model = frame.forward or frame
    items = itertools.chain([model], (item for item, _ in model.walk()))
    shapes = tuple(line for box in model.boxes() for line in box.lines[:1])
    return frame.backward, shapes, tuple(re.sub(r"\d+", "", item.title) for item in items)
