"""Large things: output, gathers, cancellations, histories, share trees and scrapes."""

import json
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


def best(command: str, ours: Site) -> float:
    return min(timed(command.split(), ours.env) for _ in range(3))


def output_of(mebibytes: int) -> Times:
    with fairing(2, 2) as env:
        return {f"MiB of output, `{run}`": timed(run.split() + printing(mebibytes), env) for run in ("fairing run", "srun")}


def gather_of(mebibytes: int) -> Times:
    script = f"head -c {mebibytes * MIB // 4} /dev/zero | fairing gather >/dev/null"
    with fairing(4, 1) as env:
        return {"MiB through `fairing gather`, 4 hosts": timed(["fairing", "run", "-N", "4", "sh", "-c", script], env)}


def cancellation_of(jobs: int) -> Times:
    times = {}
    with site() as ours:
        for command in ("fairing cancel", "scancel --user root", "qdel -u root"):
            ours.fill(jobs)
            listed = [line.split()[0] for line in ours.fairing("jobs").splitlines()[1:]]
            ids = listed if command == "fairing cancel" else []
            times[f"jobs cancelled, `{command}`"] = timed(command.split() + ids, ours.env)
            if ours.fairing("jobs", "--json").strip() != "[]":
                raise RuntimeError(f"{command} has left jobs")
    return times


def history_of(jobs: int) -> Times:
    """They have run on simulated hosts."""
    with site() as ours:
        ours.fairing("hosts", "simulate", "sim[1-30]", "--like", "n1", "--slots", "1000")
        subprocess.run([FILL_QUEUE, "--simulate", str(jobs)], env=ours.env, check=True)
        wait_until(lambda: ours.fairing("jobs", "--json").strip() == "[]", pause=1)
        commands = ["fairing jobs", "fairing jobs ID", "sacct -j ID", "qacct -j ID", "sacct --name align-7"]
        times = {command: best(command.replace("ID", str(jobs // 2)), ours) for command in commands}
        times |= {command: timed(command.split(), ours.env) for command in ("fairing usage", "fairing jobs --all", "sacct")}
    return {f"ended jobs, `{command}`": took for command, took in times.items()}


def tree_of(users: int) -> Times:
    with site() as ours, tempfile.NamedTemporaryFile("w", suffix=".toml") as tree:
        for user in range(users):
            tree.write(f"[group{user // 100}]\nshares = 10\n" * (user % 100 == 0) + f"user{user} = {1 + user % 7}\n")
        tree.flush()
        commands = ["fairing shares set FILE", "fairing shares", "sshare -a", "sge_share_mon -c 1"]
        return {f"users in the tree, `{each}`": best(each.replace("FILE", tree.name), ours) for each in commands}


def scrape_of(hosts: int) -> Times:
    with site() as ours:
        address = json.loads(ours.fairing("hosts", "--json"))[0]["metrics"]
        ours.fairing("hosts", "simulate", f"sim[1-{hosts}]", "--like", "n1")
        began = time.perf_counter()
        if scrape(address).count("fairing_host_state{") != hosts + 1:
            raise RuntimeError("hosts are missing from /metrics")
        took = (time.perf_counter() - began) * 1000
        return {"hosts, `/metrics`": took} | {f"hosts, `{each}`": best(each, ours) for each in ("fairing hosts", "sinfo", "qhost")}


def bulk() -> None:
    """Each is measured once, or the best of three if it is brief."""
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
