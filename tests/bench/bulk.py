"""Large things: output, gathers, cancellations, histories, share trees and scrapes."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial

from hosts import wait_until
from queues import Site, site, timed
from results import compare
from store import FILL_QUEUE
from tools import FAIRING, fairing, figure, header, interleave, row, scrape, slurm

MIB = 1 << 20
ROUNDS = 3
Times = dict[str, float]


def printing(mebibytes: int) -> list[str]:
    """Four ranks share the work, in lines of 64 bytes."""
    return ["-N", "2", "-n", "4", "sh", "-c", f"yes {'x' * 63} | head -c {mebibytes * MIB // 4}"]


def streams() -> None:
    with fairing(2, 2) as ours, slurm(2, 2) as theirs:
        commands = [(["fairing", "run"], ours), (["srun"], ours), (["srun"], theirs)]
        native, srun, original = interleave(3, *(partial(timed, run + printing(64), env) for run, env in commands))
    compare("64 MiB of output from 4 ranks, `fairing`", "ms", native, "Slurm", original)
    compare("64 MiB of output from 4 ranks, `srun`", "ms", srun, "Slurm", original)


def start() -> None:
    with tempfile.TemporaryDirectory() as home:
        mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo", "-n", "2", "true"]
        commands = [[FAIRING, "local", "--", "true"], [FAIRING, "run", "-n", "2", "true"], mpirun]
        local, embedded, peer = interleave(20, *(partial(timed, command, {"HOME": home}) for command in commands))
    compare("`fairing local -- true`", "ms", local, "`mpirun true`", peer)
    compare("`fairing run -n 2 true` with no cluster", "ms", embedded, "`mpirun true`", peer)


def typical(command: str, ours: Site) -> float:
    return statistics.median(timed(command.split(), ours.env) for _ in range(ROUNDS))


def output_of(mebibytes: int) -> Times:
    with fairing(2, 2) as env:
        runs = ("fairing run", "srun")
        return {f"MiB of output, `{run}`": timed(run.split() + printing(mebibytes), env) for run in runs}


def gather_of(mebibytes: int) -> Times:
    script = f"head -c {mebibytes * MIB // 4} /dev/zero | fairing gather >/dev/null"
    with fairing(4, 1) as env:
        return {"MiB through `fairing gather`, 4 hosts": timed(["fairing", "run", "-N", "4", "sh", "-c", script], env)}


def cancel(command: str, jobs: int) -> float:
    """On a manager of its own, since the history of earlier rounds would count."""
    with site() as ours:
        ours.fill(jobs)
        ids = [line.split()[0] for line in ours.fairing("jobs").splitlines()[1:]] if command == "fairing cancel" else []
        took = timed(command.split() + ids, ours.env)
        if ours.fairing("jobs", "--json").strip() != "[]":
            raise RuntimeError(f"{command} has left jobs")
    return took


def cancellation_of(jobs: int) -> Times:
    commands = ("fairing cancel", "scancel --user root", "qdel -u root")
    rounds = {command: [cancel(command, jobs) for _ in range(ROUNDS)] for command in commands}
    return {f"jobs cancelled, `{command}`": statistics.median(times) for command, times in rounds.items()}


def history_of(jobs: int) -> Times:
    """They have run on simulated hosts."""
    with site() as ours:
        ours.fairing("hosts", "simulate", "sim[1-30]", "--like", "n1", "--slots", "1000")
        subprocess.run([FILL_QUEUE, "--simulate", str(jobs)], env=ours.env, check=True)
        wait_until(lambda: ours.fairing("jobs", "--json").strip() == "[]", pause=1)
        commands = ["fairing jobs", "fairing jobs ID", "sacct -j ID", "qacct -j ID", "sacct --name align-7"]
        commands += ["fairing usage", "fairing jobs --all", "sacct"]
        times = {command: typical(command.replace("ID", str(jobs // 2)), ours) for command in commands}
    return {f"ended jobs, `{command}`": took for command, took in times.items()}


def tree_of(users: int) -> Times:
    with site() as ours, tempfile.NamedTemporaryFile("w", suffix=".toml") as tree:
        for user in range(users):
            tree.write(f"[group{user // 100}]\nshares = 10\n" * (user % 100 == 0) + f"user{user} = {1 + user % 7}\n")
        tree.flush()
        commands = ["fairing shares set FILE", "fairing shares", "sshare -a", "sge_share_mon -c 1"]
        return {f"users in the tree, `{each}`": typical(each.replace("FILE", tree.name), ours) for each in commands}


def scrape_of(hosts: int) -> Times:
    with site() as ours:
        address = json.loads(ours.fairing("hosts", "--json"))[0]["metrics"]
        ours.fairing("hosts", "simulate", f"sim[1-{hosts}]", "--like", "n1")
        began = time.perf_counter()
        if scrape(address).count("fairing_host_state{") != hosts + 1:
            raise RuntimeError("hosts are missing from /metrics")
        took = (time.perf_counter() - began) * 1000
        listings = {f"hosts, `{each}`": typical(each, ours) for each in ("fairing hosts", "sinfo", "qhost")}
        return {"hosts, `/metrics`": took} | listings


def bulk() -> None:
    """Output, the gather and the scrape are measured once. The rest are medians."""
    works: list[tuple[Callable[[int], Times], int]] = [
        (output_of, 1024),
        (gather_of, 64),
        (cancellation_of, 100_000),
        (history_of, 1_000_000),
        (tree_of, 10_000),
        (scrape_of, 10_000),
    ]
    header("Work", "ms", "A tenth of it, ms", "Times as long")
    for work, size in works:
        small, large = work(size // 10), work(size)
        for name, took in large.items():
            row(f"{size:,} {name}", figure(took), figure(small[name]), f"{took / small[name]:.1f}")
