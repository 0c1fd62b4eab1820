"""Reading back what each format shows."""

import json
import re
from xml.etree import ElementTree

import pygraphviz

SVG = "{http://www.w3.org/2000/svg}"


def drawn(svg, kind):
    """The lines of text of each node, edge or cluster that Graphviz drew."""
    groups = [group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("class") == kind]
    return [[text.text for text in group.iter(f"{SVG}text")] for group in groups]


def laid_out(dot):
    return pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")


def mermaid_labels(text):
    labels = re.findall(r'^ *(?:subgraph )?\w+[\[({]+"([^"]*)"[\])}]+(?::::\w+)?$', text, re.MULTILINE)
    return [re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label.split("<br/>")[0]) for label in labels]


def page_data(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])
