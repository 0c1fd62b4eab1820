"""The command line: `python -m minigraph` with `explain`, `hetu` or `info`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from minigraph.graph.errors import MinigraphError, OptionError
from minigraph.graph.leaves import placeholder
from minigraph.viz import explain
from minigraph.viz.walkthrough.expression import FUNCTIONS, MAX_DEPTH, MAX_LENGTH, parse, parse_value


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = sys.argv[1:] if arguments is None else arguments
    if list(given[:1]) == ["hetu"]:  # the script's arguments, output and errors stay as they are
        return _hetu(parser, parser.parse_args(given))
    options = parser.parse_args([_not_an_option(argument) for argument in given])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that has no ∂
    try:
        options.run(options)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = io.StringIO()
    except (MinigraphError, OSError) as error:
        print(f"minigraph: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m minigraph")
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser(
        "explain",
        help="walk through the chain rule for an expression",
        description='For example: explain "log(1 + exp(w*x + b))" x=2 w=-1 b=0.5 -o walk.html',
        epilog=f"An expression has up to {MAX_LENGTH} characters and nests up to {MAX_DEPTH} deep. "
        f"Its functions are {', '.join(sorted(FUNCTIONS))}.",
    )
    command.add_argument("expression", help="as in Python, or as a textbook prints it: 2x^2 + ln(y)")
    command.add_argument("values", nargs="+", metavar="name=value", help="a number, or an array such as [[1,2],[3,4]]")
    command.add_argument("-o", "--output", metavar="FILE", help="write .html, .md, .tex, .svg, .pdf, .png or .tikz")
    command.add_argument("--step", type=int, metavar="NUMBER", help="with -o: only this step, or open the page there")
    command.add_argument("--table", action="store_true", help="print one row for each value, and not the steps")
    command.add_argument("--mode", choices=["reverse", "forward"], default="reverse")
    command.add_argument("--digits", type=int, default=4)
    command.add_argument("--learning-rate", type=float, metavar="RATE", help="end with a step of gradient descent")
    command.add_argument("--wrt", metavar="NAMES", help="differentiate only by these, as in w,b")
    command.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    command.set_defaults(run=_explain)
    command = commands.add_parser(
        "hetu",
        help="run a script in which `import hetu` means minigraph",
        description="For example: hetu --cpu train.py --epochs 3",
    )
    command.add_argument("--cpu", action="store_true", help="make every gpu(i) mean the CPU")
    command.add_argument("script", nargs=argparse.PARSER, help="a Python file, and then its own arguments")
    commands.add_parser("info", help="show the compiler, threads and GPU in use").set_defaults(run=_info)
    return parser


def _not_an_option(argument: str) -> str:
    """An expression may start with a minus sign. A leading space keeps argparse from reading it as an option."""
    return f" {argument}" if argument[:1] == "-" and argument[:2] != "--" and argument not in ("-o", "-h") else argument


def _explain(options: argparse.Namespace) -> None:
    values = dict(map(parse_value, options.values))
    if len(values) < len(options.values):
        raise OptionError("a name is given more than one value")
    nodes = {name: placeholder(name, value.shape, options.dtype) for name, value in values.items()}
    wrt = list(nodes) if options.wrt is None else [name.strip() for name in options.wrt.split(",")]
    for name in wrt:
        if name not in nodes:
            raise OptionError(f"--wrt takes some of {', '.join(nodes)}, but got {name!r}")
    feeds = {nodes[name]: value for name, value in values.items()}
    if options.step is not None and options.output is None:
        raise OptionError("--step chooses what a file shows: add -o FILE")
    output, targets = parse(options.expression, nodes), [nodes[name] for name in wrt]
    explanation = explain(output, targets, feeds, options.mode, options.digits, options.learning_rate)
    if options.table or options.output is None:
        print(explanation.table() if options.table else explanation, flush=True)
    if options.output is not None:
        explanation.save(options.output, options.step)
        print(
            f"Wrote {f'step {options.step} of ' * bool(options.step)}{len(explanation.steps)} steps to {options.output}"
        )


def _hetu(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from minigraph.hetu.script import run

    path, *arguments = options.script
    if not os.path.isfile(path):
        parser.exit(2, f"minigraph: there is no file {path!r}\n")
    run(path, arguments, gpus_are_cpu=options.cpu)
    return 0


def _info(options: argparse.Namespace) -> None:
    from minigraph.runtime.info import report

    print(report())


if __name__ == "__main__":
    sys.exit(main())
