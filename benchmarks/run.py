"""Time lineal beside its peers, compare their answers, and print the ratios as a Markdown table.

python benchmarks/run.py [PREFIX ...] [--seed N] [--rounds N] [--alone]
"""

import argparse
import importlib
import importlib.metadata
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import workloads
from harness import Case, Command, Peer, Python, R, Timing

HEADER = (
    "| Case | Job | lineal | Peak memory | Peer | Peer's time | Ratio | Target | Answers differ by |\n"
    "| --- | --- | ---: | ---: | --- | ---: | ---: | ---: | ---: |"
)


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
    return f"{package} {importlib.metadata.version(package)} {remark}".strip()


def load_libraries() -> None:
    """So that the memory which they take once in a process does not count as the fit's."""
    import numba
    import scipy.linalg  # noqa: F401

    numba.njit(lambda: 0)()


def improved(timing: Timing, tool: Python | R | Command, table: pl.DataFrame) -> Timing:
    """The better of this timing and another."""
    return timing._replace(seconds=min(timing.seconds, tool.time(table).seconds))


def measure(case: Case, seed: int, rounds: int, alone: bool) -> None:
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
    lead = [case.name, case.job.replace("|", "\\|"), duration(own.seconds), f"{own.megabytes:,.0f} MB"]
    for peer, name, other in others:
        ours, theirs = (np.asarray(each.answer, dtype=float).ravel() for each in (own, other))
        gap, ratio = np.abs(ours - theirs).max() / np.abs(theirs).max(), other.seconds / own.seconds
        target = "" if peer.target is None else f"{peer.target:g}×" + " **missed**" * (ratio < peer.target)
        agreement = f"{gap:.0e}" + " **too much**" * (not gap <= peer.rtol)
        print("|", " | ".join([*lead, name, duration(other.seconds), f"{ratio:.1f}×", target, agreement]), "|")
        lead = [""] * 4
    if lead[0]:
        print("|", " | ".join(lead + [""] * 5), "|")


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
        return measure(all_cases()[given.case], given.seed, given.rounds, given.alone)
    print(HEADER, flush=True)
    for name in all_cases():
        if name.startswith(tuple(given.prefixes) or ""):  # A process each, so that none inherits another's memory.
            subprocess.run([sys.executable, __file__, *sys.argv[1:], "--case", name])


if __name__ == "__main__":
    main()
