"""Data for detector.py: digits pasted into larger images, anchors and their labels, and average precision.

A box is a square: (left, top, side).
"""

from typing import NamedTuple

import numpy as np

SIZE, STRIDE, SIDES = 48, 4, (14, 28)  # of an image, between anchors, and of anchors and digits
GRID = SIZE // STRIDE
# One anchor of each side on every cell, in the order (side, row, column).
ANCHORS = np.array(
    [
        [(column + 0.5) * STRIDE - side / 2, (row + 0.5) * STRIDE - side / 2, side]
        for side in SIDES
        for row in range(GRID)
        for column in range(GRID)
    ]
)


class Scene(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    digits: np.ndarray


class Detection(NamedTuple):
    score: float
    digit: int
    box: np.ndarray


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, of boxes that broadcast."""
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = np.maximum(high - low, 0).prod(-1)
    return shared / (a[..., 2] ** 2 + b[..., 2] ** 2 - shared)


def make_scene(images: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> Scene:
    """Up to three digits, at full or half size, that do not touch."""
    canvas, boxes, digits = np.zeros((1, SIZE, SIZE), np.float32), [], []
    for pick, side in zip(generator.integers(len(images), size=3), generator.choice(SIDES, 3)):
        left, top = generator.integers(SIZE - side + 1, size=2)
        box = np.array([left, top, side])
        if not any(overlap(box, other) for other in boxes):
            shrunk = images[pick].reshape(side, 28 // side, side, 28 // side).mean((1, 3))
            canvas[0, top : top + side, left : left + side] = shrunk
            boxes.append(box)
            digits.append(labels[pick])
    return Scene(canvas, np.array(boxes), np.array(digits))


def anchor_labels(scene: Scene) -> np.ndarray:
    """digit + 1 for an anchor that fits a digit, 0 for background, and -1 (ignored) for those in between."""
    overlaps = overlap(ANCHORS[:, None], scene.boxes)
    best = overlaps.max(1)
    labels = np.select([best >= 0.55, best >= 0.45], [scene.digits[overlaps.argmax(1)] + 1, -1], 0)
    return labels.astype(np.int32).reshape(len(SIDES), GRID, GRID)


def detect(scores: np.ndarray) -> list[Detection]:
    """From one image's (sides · 10, GRID, GRID) scores: the best anchors, without those that overlap a better one."""
    by_anchor = scores.reshape(len(SIDES), 10, -1).transpose(0, 2, 1).reshape(-1, 10)
    best, found = by_anchor.max(1), []
    while len(found) < 10 and best.max() > 0.05:
        anchor = best.argmax()
        found.append(Detection(best[anchor], by_anchor[anchor].argmax(), ANCHORS[anchor]))
        best[overlap(ANCHORS, ANCHORS[anchor]) > 0.2] = 0
    return found


def average_precision(scenes: list[Scene], detections: list[list[Detection]]) -> float:
    """A detection is right if it names a digit not yet found, and overlaps its box by at least a half."""
    ranked = []
    for scene, found in zip(scenes, detections):
        waiting = np.ones(len(scene.digits), bool)
        for score, digit, box in found:
            matches = waiting & (scene.digits == digit) & (overlap(box, scene.boxes) >= 0.5)
            ranked.append((score, matches.any()))
            waiting &= ~matches
    right = np.array([hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])], bool)
    precision = np.cumsum(right) / np.arange(1, len(right) + 1)
    return precision[right].sum() / sum(len(scene.digits) for scene in scenes)
