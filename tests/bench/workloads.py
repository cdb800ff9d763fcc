"""Everyday batch work through each front end: beside the originals, and at two sizes to show how it grows."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from queues import Env, site
from results import compare
from tools import fairing, figure, gridengine, header, interleave, output, row, slurm

LARGE_ENVIRONMENT = {f"VARIABLE_{number}": "x" * 1000 for number in range(100)}


@dataclass(frozen=True)
class Front:
    """The words of one front end. Each submission exports its environment."""

    name: str
    submit: str
    after: str
    separator: str
    array: str
    hold: str
    listing: str
    cancel: str
    env: Env | None = None

    def at(self, env: Env) -> "Front":
        return replace(self, env=env)

    def queue(self, script: Path, options: str = "") -> str:
        command = [*self.submit.split(), *options.split(), script.name]
        return output(command, self.env, script.parent).strip()

    def following(self, jobs: list[str]) -> str:
        return self.after + self.separator.join(jobs)

    def await_empty_queue(self, since: float) -> float:
        """Returns the milliseconds. It looks rarely enough to take little from the work."""
        while True:
            began = time.perf_counter()
            if not any(line.strip()[:1].isdigit() for line in output(self.listing.split(), self.env).splitlines()):
                return (time.perf_counter() - since) * 1000
            time.sleep(max((began - since) / 50, (time.perf_counter() - began) * 2))


NATIVE = Front(
    "`fairing`", "fairing submit", "--after ", ",", "-o /dev/null --array 1-", "--hold", "fairing jobs", "fairing cancel"
)
SLURM = Front("`sbatch`", "sbatch --parsable", "-d afterok:", ":", "-o /dev/null -a 1-", "-H", "squeue", "scancel")
GRID = Front("`qsub`", "qsub -terse -cwd -V -j y", "-hold_jid ", ",", "-o /dev/null -t 1-", "-h", "qstat", "qdel")

Work = Callable[[Front, Path, int], float]


def script(folder: Path, number: int) -> Path:
    path = folder / f"job{number}.sh"
    path.write_text(f"#!/bin/sh\necho result {number}\n")
    return path


def require_results(folder: Path, count: int) -> None:
    found = sum(path.read_text().endswith("\n") for path in folder.iterdir() if path.suffix != ".sh")
    if found != count:
        raise RuntimeError(f"{found} of {count} jobs have written their result")


def separate(front: Front, folder: Path, count: int) -> float:
    scripts, start = [script(folder, number) for number in range(count)], time.perf_counter()
    for each in scripts:
        front.queue(each)
    took = front.await_empty_queue(start)
    require_results(folder, count)
    return took


def laden(front: Front, folder: Path, count: int) -> float:
    return separate(front.at(front.env | LARGE_ENVIRONMENT), folder, count)


def chain(front: Front, folder: Path, count: int) -> float:
    link, start = script(folder, 0), time.perf_counter()
    last = front.queue(link)
    for _ in range(count - 1):
        last = front.queue(link, front.following([last]))
    took = front.await_empty_queue(start)
    require_results(folder, count)
    return took


def fan_in(front: Front, folder: Path, count: int) -> float:
    each, start = script(folder, 0), time.perf_counter()
    front.queue(each, front.following([front.queue(each) for _ in range(count)]))
    took = front.await_empty_queue(start)
    require_results(folder, count + 1)
    return took


def cancel(front: Front, folder: Path, count: int) -> float:
    each = script(folder, 0)
    jobs, start = [front.queue(each, front.hold) for _ in range(count)], time.perf_counter()
    output([*front.cancel.split(), *jobs], front.env)
    return front.await_empty_queue(start)


def array(front: Front, folder: Path, count: int) -> float:
    each, start = script(folder, 0), time.perf_counter()
    front.queue(each, f"{front.array}{count}")
    return front.await_empty_queue(start)


def measure(work: Work, front: Front, count: int) -> float:
    with tempfile.TemporaryDirectory(prefix="work") as folder:
        return work(front, Path(folder), count)


def workloads() -> None:
    """Small, since the peers are slow. The native commands are compared with Slurm, the faster of the two."""
    with site() as ours, slurm(1, 16) as in_slurm, gridengine(16) as in_gridengine:
        fronts = [front.at(ours.env) for front in (NATIVE, SLURM, GRID)] + [SLURM.at(in_slurm), GRID.at(in_gridengine)]
        for name, work, count in [
            ("{} scripts with output files", separate, 32),
            ("{} scripts with 100 KB of environment", laden, 32),
            ("A chain of {} jobs", chain, 4),
            ("A fan-in of {} jobs", fan_in, 32),
            ("Cancelling {} jobs", cancel, 200),
        ]:
            *times, in_sbatch, in_qsub = interleave(3, *(partial(measure, work, front, count) for front in fronts))
            peers = [("Slurm", in_sbatch), ("Slurm", in_sbatch), ("Grid Engine", in_qsub)]
            for front, fast, (peer, slow) in zip(fronts[:3], times, peers, strict=True):
                compare(f"{name.format(count)}, {front.name}", "ms", fast, peer, slow)


def shapes() -> None:
    for hosts, slots, tasks in [(1, 2, 16), (1, 256, 256), (32, 8, 256)]:
        with fairing(hosts, slots) as ours, slurm(hosts, slots) as theirs:
            fast, slow = interleave(3, *(partial(measure, array, SLURM.at(env), tasks) for env in (ours, theirs)))
        compare(f"An array of {tasks} on {hosts} x {slots} slots, `sbatch`", "ms", fast, "Slurm", slow)


def growth() -> None:
    """Ten times the work should take no more than ten times as long."""

    def both(name: str, work: Work, front: Front, count: int) -> None:
        small, large = (measure(work, front, size) for size in (count // 10, count))
        row(name, front.name, f"{count:,}", figure(large), figure(small), f"{large / small:.1f}")

    header("Work", "Through", "Jobs", "ms", "A tenth of it, ms", "Times as long")
    with site() as ours:
        for name, work, count in [
            ("Scripts with output files", separate, 1000),
            ("With 100 KB of environment", laden, 1000),
            ("A chain", chain, 1000),
            ("A fan-in", fan_in, 10_000),
        ]:
            for front in (NATIVE, SLURM, GRID):
                both(name, work, front.at(ours.env), count)
    for hosts, slots in [(1, 2), (1, 256), (32, 8)]:
        with fairing(hosts, slots) as env:
            both(f"An array on {hosts} x {slots} slots", array, NATIVE.at(env), 10_000)
