"""Run the sweep, the cases that have peers and the first calls, and write what they give into docs/speed.md.

python benchmarks/page.py [--seed N] [--rounds N]

Every detail is printed. The page gets each case beside its fastest peer, every missed target, and every loss.
"""

import argparse
import re
import statistics
from collections import defaultdict
from pathlib import Path

from first_call import COMPILING, NEW_PROCESS, FirstCall, first_calls
from run import Result, all_cases, duration, results, row, times
from sweep import Line, sweep

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
SIZES = ("100 rows", "10,000 rows", "1M rows, or all flights")


def table(headings: list[str], rows: list[list[str]], text_columns: int) -> str:
    rules = ["---"] * text_columns + ["---:"] * (len(headings) - text_columns)
    return "\n".join(row(*cells) for cells in [headings, rules, *rows])


def cases_table(found: list[Result]) -> str:
    rows = []
    for result in found:
        if not result.comparisons:
            raise RuntimeError(f"No peer of {result.case} ran.")
        fastest = min(result.comparisons, key=lambda each: each.seconds)
        for each in result.comparisons:
            if each is fastest or each.is_missed or each.ratio < 1:
                verdict = each.verdict if each.agrees else "**another answer**"
                own = [duration(result.seconds), f"{result.megabytes:,.0f} MB"]
                rows.append([f"`{result.case}`", result.job, each.peer, *own, times(each.ratio), verdict])
    return table(["Case", "Job", "Fastest peer", "lineal", "Memory", "Ratio", "Target"], rows, text_columns=3)


def size_of(line: Line) -> str:
    return SIZES[(line.rows > 100) + (line.rows > 10_000)]


def sweep_table(lines: list[Line]) -> str:
    rows = []
    for size in SIZES:
        ratios = [line.ratio for line in lines if size_of(line) == size]
        counts = [len(ratios), sum(ratio < 1 for ratio in ratios), sum(ratio < 0.5 for ratio in ratios)]
        rows.append([size, times(statistics.median(ratios)), *map(str, counts)])
    return table(["Size", "Median ratio", "Comparisons", "Lost", "Under 0.5×"], rows, text_columns=1)


def losses_table(lines: list[Line]) -> str:
    """A row for each job that loses on some table, the worst first."""
    losses = defaultdict(lambda: defaultdict(list))
    for line in lines:
        if line.ratio < 1:
            losses[line.job, line.peer][size_of(line)].append(
                f"{line.table} {line.ratio:.2f}× ({duration(line.seconds)})"
            )
    rows = [[*job, *(", ".join(by_size[size]) for size in SIZES)] for job, by_size in losses.items()]
    return table(["Job", "Peer", *SIZES], rows, text_columns=5)


def first_calls_table(found: dict[str, list[FirstCall]]) -> str:
    compiling = {name: mid.compiling for name, (small, mid) in found.items()}
    starting = {name: small.new_process for name, (small, mid) in found.items()}
    rows = []
    for what, seconds, budget in (
        ("Compiling, once on a machine", compiling, COMPILING),
        ("A new process that fits 200 rows", starting, NEW_PROCESS),
    ):
        over = "; ".join(f"{name} {each:.2f} s" for name, each in seconds.items() if each > budget)
        figures = [seconds["ols"], statistics.median(seconds.values()), max(seconds.values()), budget]
        rows.append([what, over or "None", *(f"{each:.1f} s" for each in figures)])
    return table([f"Of {len(found)} kinds of fit", "Over the budget", "`ols`", "Median", "Most", "Budget"], rows, 2)


def write(name: str, text: str) -> None:
    """Replace the table that follows the comment `<!-- name -->`."""
    page = PAGE.read_text(encoding="utf-8")
    before, after = re.split(rf"<!-- {name} -->\n\n(?:\|.*\n)+", page)
    PAGE.write_text(f"{before}<!-- {name} -->\n\n{text}\n{after}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=21)
    parser.add_argument("--rounds", type=int, default=2, help="how many turns each tool has in a case")
    given = parser.parse_args()
    lines = [line for line in sweep(seed=given.seed) if line.peer]
    write("sweep", sweep_table(lines))
    write("losses", losses_table(lines))
    # The sweep has compiled the kernels, so that does not count in the memory of the cases.
    names = [name for name, case in all_cases().items() if case.peers]
    write("cases", cases_table(list(results(names, given.seed, given.rounds))))
    write("first calls", first_calls_table(first_calls()))


if __name__ == "__main__":
    main()
