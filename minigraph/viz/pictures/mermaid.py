"""A picture as a Mermaid flowchart."""

import re

from minigraph.viz.pictures.folding import folded_box, heading, visible_arrows
from minigraph.viz.pictures.picture import Frame, Picture

BRACKETS = {
    "input": ("[", "]"),
    "variable": ("[(", ")]"),
    "constant": ("([", "])"),
    "op": ("(", ")"),
    "update": ("{{", "}}"),
    "folded": ("[[", "]]"),
    "body": ("[[", "]]"),
    "port": ("[", "]"),
}
ARROWS = {"forward": "-->", "backward": "==>", "saved": "-.->", "shape": "-.-o", "carry": "-->|next step|"}
STYLES = {
    "input": "fill:#dbeafe,stroke:#1d4ed8",
    "variable": "fill:#dcfce7,stroke:#15803d",
    "constant": "fill:#ffffff,stroke:#b6bfcc",
    "op": "fill:#ffffff,stroke:#1f2937",
    "update": "fill:#ede9fe,stroke:#6d28d9",
    "folded": "fill:#e5e7eb,stroke:#1f2937",
    "body": "fill:#ccfbf1,stroke:#0f766e",
    "port": "fill:#ccfbf1,stroke:#0f766e",
    "backward": "fill:#ffedd5,stroke:#b4480b,stroke-dasharray:5 3",
}


def mermaid_of(picture: Picture) -> str:
    lines, highlights = ["flowchart TD"], []
    open_frames = [picture.root]

    def close_frames_inside(parent: Frame) -> None:
        while open_frames[-1] is not parent:
            open_frames.pop()
            lines.append("  " * len(open_frames) + "end")

    for item, parent in picture.root.walk(skip_folded=True):
        close_frames_inside(parent)
        indent = "  " * len(open_frames)
        if isinstance(item, Frame) and not item.folded:
            open_frames.append(item)
            lines.append(f'{indent}subgraph {item.id}["{_text(heading(item))}"]')
        else:
            box = folded_box(item) if isinstance(item, Frame) else item
            left, right = BRACKETS[box.kind]
            label = "<br/>".join(map(_text, [box.title, *box.lines]))
            lines.append(f'{indent}{box.id}{left}"{label}"{right}:::{"backward" if box.backward else box.kind}')
            if box.highlighted:
                highlights.append(f"  style {box.id} fill:#fff3bf,stroke-width:3px")
    close_frames_inside(picture.root)
    for number, arrow in enumerate(visible_arrows(picture)):
        lines.append(f"  {arrow.source} {ARROWS[arrow.kind]} {arrow.target}")
        if arrow.highlighted:
            highlights.append(f"  linkStyle {number} stroke-width:4px")
    lines += [f"  classDef {kind} {style},color:#1f2937" for kind, style in STYLES.items()]
    return "\n".join(lines + highlights) + "\n"


# Even inside quotes Mermaid reads HTML, Markdown, math, icons ("fa:fa-x") and its own directives.
_SYNTAX = re.compile(
    r"""
    ["#&<>`*$%;\\\[\]{}|~]
    | (?<![^\W_])_ | _(?![^\W_])  # emphasis, unlike the underscore inside a word
    | (?<=:fa)- | (?<=direction)\s
    | ^[-+](?=\s) | (?<=\d)[.)](?=\s\w)  # lists
    """,
    re.VERBOSE,
)


def _text(text: str) -> str:
    escaped = _SYNTAX.sub(lambda match: f"#{ord(match[0])};", text)
    # After these words Mermaid takes a colon and a later "#" for a colour, and drops the semicolon.
    return re.sub("s(?=tyle)|c(?=lassDef)", lambda match: f"#{ord(match[0])};", escaped) or " "
