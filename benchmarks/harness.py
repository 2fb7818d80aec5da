"""What a benchmark case is, and how a tool is timed."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import psutil

BUDGET = 1.5  # Seconds of repeats per tool. The best run counts, and a slow tool runs once.


class Timing(NamedTuple):
    seconds: float
    answer: Any
    megabytes: float | None = None


@dataclass(frozen=True)
class Python:
    """`job` is timed on what `prepare` makes of the table; `answer` takes the numbers to compare from its result."""

    job: Callable[[Any], Any]
    answer: Callable[[Any], Any] = lambda result: result
    prepare: Callable[[pl.DataFrame], Any] = lambda table: table

    def time(self, table: pl.DataFrame, memory: bool = False) -> Timing:
        data = self.prepare(table)
        with PeakMemory() as first:
            result, seconds = _timed(self.job, data)
        if seconds > 4 * BUDGET and not memory:
            return Timing(seconds, self.answer(result))
        answer, runs = self.answer(result), []
        del result
        while sum(runs) < BUDGET and len(runs) < 500:
            runs.append(_timed(self.job, data)[1])
        return Timing(min(runs), answer, first.megabytes if memory else None)


@dataclass(frozen=True)
class R:
    """R code. The table is the data frame `d`; `answer` reads the job's value as `r`."""

    setup: str
    job: str
    answer: str

    def time(self, table: pl.DataFrame, memory: bool = False) -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            table.write_parquet(Path(folder, "d.parquet"))
            Path(folder, "job.R").write_text(
                f"""d <- as.data.frame(arrow::read_parquet("d.parquet"))
                {self.setup}
                runs <- c()
                while (sum(runs) < {BUDGET} && length(runs) < 500) {{
                  start <- Sys.time(); r <- {{ {self.job} }}
                  runs <- c(runs, as.numeric(Sys.time() - start, units = "secs"))
                }}
                answer <- as.numeric({self.answer})
                jsonlite::write_json(list(min(runs), answer), "out.json", digits = NA, na = "null")""",
                encoding="utf-8",
            )
            done = subprocess.run(["Rscript", "job.R"], cwd=folder, capture_output=True, text=True, encoding="utf-8")
            if done.returncode:
                raise RuntimeError(done.stderr[-300:])
            (seconds,), answer = json.loads(Path(folder, "out.json").read_text(encoding="utf-8"))
        return Timing(seconds, np.array(answer, dtype=float))


@dataclass(frozen=True)
class Command:
    """A whole process. The table is the file `d.csv`; `answer` reads the standard output."""

    arguments: list[str]
    answer: Callable[[str], Any]

    def time(self, table: pl.DataFrame, memory: bool = False) -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            table.write_csv(Path(folder, "d.csv"))
            runs = []
            while len(runs) < 2 or sum(runs) < 2 * BUDGET:
                start = time.perf_counter()
                process = psutil.Popen(self.arguments, cwd=folder, stdout=subprocess.PIPE, text=True, encoding="utf-8")
                with PeakMemory(process) as peak:
                    output = process.communicate()[0]
                    runs.append(time.perf_counter() - start)
                if process.returncode:
                    raise RuntimeError(f"exit code {process.returncode}")
        return Timing(min(runs), self.answer(output), peak.megabytes)


class Peer(NamedTuple):
    name: str  # As the package is known to pip, or to R; then, after a space, any remark.
    tool: Python | R | Command
    target: float | None = None  # The ratio of its time to lineal's that lineal must reach.
    rtol: float = 1e-6  # How far its answer may be from lineal's.


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    data: str | Callable[[int], pl.DataFrame]  # A workload's name, or a function of the seed.
    lineal: Python | Command
    peers: list[Peer] = field(default_factory=list)


class PeakMemory:
    """The most resident memory that this process adds during a block, or that another process holds."""

    def __init__(self, process: psutil.Process | None = None) -> None:
        self.process, self.done = process or psutil.Process(), threading.Event()
        self.base = self.peak = 0 if process else self.process.memory_info().rss
        self.watcher = threading.Thread(target=self._watch)

    def _watch(self) -> None:
        while not self.done.wait(0.005):
            try:
                self.peak = max(self.peak, self.process.memory_info().rss)
            except psutil.Error:
                return

    def __enter__(self) -> "PeakMemory":
        self.watcher.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.done.set()
        self.watcher.join()
        self.megabytes = (self.peak - self.base) / 1e6


def predictors(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith("x")]


def arrays(table: pl.DataFrame, order: str = "c") -> tuple[np.ndarray, np.ndarray]:
    return table.select(predictors(table)).to_numpy(order=order), table["y"].to_numpy(writable=True)


def _timed(job: Callable[[Any], Any], data: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = job(data)
    return result, time.perf_counter() - start
