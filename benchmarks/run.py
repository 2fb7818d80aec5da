"""Time lineal beside its peers, compare their answers, and print the ratios as a Markdown table.

python benchmarks/run.py [PREFIX ...] [--seed N] [--rounds N] [--alone]
"""

import argparse
import importlib
import importlib.metadata
import json
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import workloads
from harness import Case, Command, Peer, Python, R, Timing

HEADER = (
    "| Case | Job | lineal | Peak memory | Peer | Peer's time | Ratio | Target | Answers differ by |\n"
    "| --- | --- | ---: | ---: | --- | ---: | ---: | ---: | ---: |"
)
LONG_TURN = 5  # Seconds. A peer that takes longer has one turn.


class Comparison(NamedTuple):
    """A peer's time on a case, and how far its answer lies from lineal's."""

    peer: str
    seconds: float
    ratio: float
    target: float | None
    gap: float
    agrees: bool

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return f"{self.target:g}× **missed**" if self.is_missed else f"{self.target:g}×"


class Result(NamedTuple):
    case: str
    job: str
    seconds: float
    megabytes: float
    comparisons: list[Comparison]

    def __str__(self) -> str:
        own = [self.case, self.job, duration(self.seconds), f"{self.megabytes:,.0f} MB"]
        rows = []
        for each in self.comparisons:
            gap = f"{each.gap:.0e}" if each.agrees else f"{each.gap:.0e} **too much**"
            rows.append(row(*own, each.peer, duration(each.seconds), times(each.ratio), each.verdict, gap))
            own = [""] * 4
        return "\n".join(rows) or row(*own, *[""] * 5)


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}×"


def all_cases() -> dict[str, Case]:
    modules = [
        importlib.import_module(f"cases.{path.stem}") for path in sorted(Path(__file__).parent.glob("cases/*.py"))
    ]
    return {case.name: case for module in modules for case in module.CASES}


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def versioned(peer: Peer) -> str:
    package, _, remark = peer.name.partition(" ")
    if isinstance(peer.tool, R):
        script = f"cat(as.character(packageVersion('{package}')))"
        version = subprocess.check_output(["Rscript", "-e", script], encoding="utf-8")
        return f"R {package} {version} {remark}".strip()
    if package == "lineal":  # Some cases are measured against lineal's own plainer call.
        return peer.name
    return f"{package} {importlib.metadata.version(package)} {remark}".strip()


def load_libraries() -> None:
    """So that the memory which they take once in a process does not count as the fit's."""
    import numba
    import scipy.linalg  # noqa: F401

    numba.njit(lambda: 0)()


def improved(timing: Timing, tool: Python | R | Command, table: pl.DataFrame) -> Timing:
    """The better of this timing and another."""
    if timing.seconds > LONG_TURN:
        return timing
    return timing._replace(seconds=min(timing.seconds, tool.time(table).seconds))


def measure(case: Case, seed: int, rounds: int, alone: bool) -> Result:
    table = workloads.make(case.data, seed) if isinstance(case.data, str) else case.data(seed)
    load_libraries()
    own, others = case.lineal.time(table, memory=True), []
    for peer in [] if alone else case.peers:
        try:
            others.append((peer, versioned(peer), peer.tool.time(table)))
        except (ImportError, OSError, RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{case.name}: {peer.name} did not run: {error}", file=sys.stderr)
    for _ in range(rounds - 1 if others else 0):  # In turns, because a shared machine has slow spells.
        own = improved(own, case.lineal, table)
        others = [(peer, name, improved(other, peer.tool, table)) for peer, name, other in others]
    comparisons = []
    for peer, name, other in others:
        ours, theirs = (np.asarray(each.answer, dtype=float).ravel() for each in (own, other))
        gap = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
        ratio = other.seconds / own.seconds
        comparisons.append(Comparison(name, other.seconds, ratio, peer.target, gap, gap <= peer.rtol))
    return Result(case.name, case.job, own.seconds, own.megabytes, comparisons)


def results(names: list[str], seed: int, rounds: int, alone: bool = False) -> Iterator[Result]:
    """Measure each case in a process of its own, so that none inherits another's memory, and print it."""
    print(HEADER, flush=True)
    for name in names:
        command = [sys.executable, __file__, "--case", name, f"--seed={seed}", f"--rounds={rounds}"]
        done = subprocess.run([*command, "--alone"] if alone else command, stdout=subprocess.PIPE, encoding="utf-8")
        if done.returncode:
            print(f"{name} failed.", file=sys.stderr)
            continue
        *own, comparisons = json.loads(done.stdout.splitlines()[-1])
        result = Result(*own, [Comparison(*each) for each in comparisons])
        print(result, flush=True)
        yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run the cases whose names start with these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each tool has")
    parser.add_argument("--alone", action="store_true", help="time lineal only")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.case:
        print(json.dumps(measure(all_cases()[given.case], given.seed, given.rounds, given.alone)))
    else:
        names = [name for name in all_cases() if name.startswith(tuple(given.prefixes) or "")]
        list(results(names, given.seed, given.rounds, given.alone))


if __name__ == "__main__":
    main()
