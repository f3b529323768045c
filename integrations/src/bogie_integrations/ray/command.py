"""`bogie-ray`: plans a run with `bogie`, has Ray do it, and reports with `bogie`."""

import argparse
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import ray

from .driver import spread

REFUSED = {
    "--total-": "nodes share no budget; limit each instance instead",
    "-j": "Ray decides how many run at once; see --cpus",
    "--jobs": "Ray decides how many run at once; see --cpus",
    "--part": "each node is given its own",
    "--dry-run": "give it to `bogie bench run`",
    "--json": "give it to `bogie bench report` afterwards",
    "--events": "nodes send back only their results",
}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bogie-ray",
        usage="%(prog)s [OPTIONS] SUITE --out DIR [OPTIONS OF `bogie bench run`]",
        description="Runs a suite on a Ray cluster. Run it again to resume.",
        epilog="Exit codes: 0 all ran, 1 a machine failed, 2 refused (nothing was spent), 130 cancelled.",
        allow_abbrev=False,
    )
    parser.add_argument("--address", default="auto", help="the cluster [default: $RAY_ADDRESS, or one here]")
    parser.add_argument("--bogie", default="bogie", help="the program, on every node [default: bogie]")
    parser.add_argument("--cpus", type=float, default=1, help="cores reserved for an instance [default: 1]")
    parser.add_argument("--retries", type=int, default=3, help="further tries if a node dies [default: 3]")
    parser.add_argument("suite", metavar="SUITE", help="as for `bogie bench run`")
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()

    finder = argparse.ArgumentParser(parser.prog, parser.usage, add_help=False, allow_abbrev=False)
    finder.add_argument("--out", type=Path, required=True)
    finder.add_argument("--portable", type=Path)
    finder.parse_known_args(args.rest, args)

    if not 0 < args.cpus < math.inf or args.retries < 0:
        parser.error("--cpus must be above 0, and --retries at least 0")
    if args.suite.endswith(".toml"):
        parser.error("an experiment cannot be spread; run each of its arms with an --out of its own")
    # What follows `--` is a flow's input.
    for word in itertools.takewhile(lambda word: word != "--", args.rest):
        for flag, why in REFUSED.items():
            if word.startswith(flag):
                parser.error(f"{word} cannot be honoured: {why}")
    if not shutil.which(args.bogie):
        parser.error(f"there is no program {args.bogie}; name it with --bogie")
    if os.sep in args.bogie:
        args.bogie = str(Path(args.bogie).absolute())
    return args


def _learns(manifest: Path) -> bool:
    """Whether attempts are to get the lessons of other instances."""
    match json.loads(manifest.read_bytes())["agent"]:
        case {"bogie": {"lessons": list(), "files": {"config.toml": config}}}:
            return not tomllib.loads(config).get("reflections", {}).get("frozen")
    return False


def _run(args: argparse.Namespace) -> int:
    bench = [args.bogie, "bench"]
    plan = subprocess.run(
        [*bench, "run", "--dry-run", "--json", args.suite, *args.rest], stdout=subprocess.PIPE, check=False
    )
    if plan.returncode != 0:
        return plan.returncode
    if _learns(args.out / "manifest.json"):
        print("error: nodes share no lessons; add --freeze-reflections, with a new --out", file=sys.stderr)
        return 2

    failures = 0
    if pending := json.loads(plan.stdout)["pending"]:
        # A manifest leaves this out, since it describes the machine.
        portable = ["--portable", str(args.portable.absolute())] if args.portable else []
        with ray.init(address=args.address, log_to_driver=False):
            failures = spread(
                args.out, pending, [*bench, "run", *portable], cpus=args.cpus, retries=args.retries
            )
    reported = subprocess.run([*bench, "report", args.out], check=False).returncode
    if failures:
        print(f"{failures} did not finish; run the same command to try them again", file=sys.stderr)
    return 1 if failures or reported else 0


def main() -> int:
    """Gives the exit code."""
    try:
        return _run(_parse())
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cancelled; run the same command to resume", file=sys.stderr)
        return 130
