"""Time every feature through every interface beside its Python peers, and print the worst ratios first.

python benchmarks/sweep.py [PREFIX ...] [--rows N ...] [--tables NAME ...] [--seed N] [--alone]

A ratio is the fastest peer's time over lineal's. Unlike `run.py`, the sweep does not compare answers.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import harness
import numpy as np
from harness import Python
from run import duration
from sweeps.jobs import Job, all_jobs
from sweeps.tables import TABLES, Sample

from lineal import LinealError

SIZES = (100, 10_000, 1_000_000)
HEADER = (
    "| Job | Table | Rows | lineal | Fastest peer | Its time | Ratio |\n| --- | --- | ---: | ---: | --- | ---: | ---: |"
)


class Line(NamedTuple):
    job: str
    table: str
    rows: int
    seconds: float
    peer_seconds: float = np.inf
    peer: str = ""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def __str__(self) -> str:
        peer = [self.peer, duration(self.peer_seconds), f"{self.ratio:.2f}×"] if self.peer else [""] * 3
        return f"| {' | '.join([self.job, self.table, f'{self.rows:,}', duration(self.seconds), *peer])} |"


def measure(jobs: list[Job], table: str, sample: Sample, alone: bool, warm: set[Python]) -> Iterator[Line]:
    """A peer that serves several jobs is timed once. `warm` holds the peers whose imports are behind them."""
    known: dict[Python, float] = {}
    cells = sample.cells

    def seconds(tool: Python) -> float:
        if tool not in known:
            known[tool] = tool.time(sample).seconds
            if tool not in warm and known[tool] > 4 * harness.BUDGET:  # It ran once, and may have been loading code.
                known[tool] = tool.time(sample).seconds
        return known[tool]

    for job in jobs:
        if cells > job.most_cells:
            continue
        try:
            own, others = seconds(job.lineal), []
        except LinealError as error:  # A small sample of a real table may not support the model.
            print(f"{job.name} on {len(sample.polars):,} rows of {table} was refused: {error}", file=sys.stderr)
            continue
        for rival in [] if alone else job.rivals:
            if cells > rival.most_cells:
                continue
            try:
                others.append((seconds(rival.tool), rival.name))
                warm.add(rival.tool)
            except Exception as error:
                print(f"{job.name} on {table}: {rival.name} did not run: {error!r:.150}", file=sys.stderr)
        yield Line(job.name, table, len(sample.polars), own, *min(others, default=()))


def sweep(
    prefixes: Sequence[str] = (),
    sizes: Sequence[int] = SIZES,
    tables: Sequence[str] = tuple(TABLES),
    seed: int = 1,
    alone: bool = False,
) -> list[Line]:
    """Time the jobs, and print them."""
    warnings.simplefilter("ignore")
    chosen = [job for job in all_jobs() if job.name.startswith(tuple(prefixes) or "")]
    lines, warm = [], set()
    try:
        for rows in sizes:
            harness.BUDGET = 0.03 if rows <= 10_000 else 0.1
            for table in tables:
                jobs = [job for job in chosen if table in job.tables]
                if jobs and (sample := TABLES[table](np.random.default_rng(seed), rows)):
                    lines.extend(measure(jobs, table, sample, alone, warm))
    finally:  # After Ctrl-C, too.
        lines.sort(key=lambda line: (line.ratio, -line.seconds))
        print(HEADER, *lines, sep="\n", flush=True)
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run the jobs whose names start with these, such as ols/pandas")
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--alone", action="store_true", help="time lineal only")
    given = parser.parse_args()
    sweep(given.prefixes, given.rows, given.tables, given.seed, given.alone)


if __name__ == "__main__":
    main()
