"""Half an hour of batch, MPI and polling load with faults, and what the agents hold at points along it."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hosts import agent, helpers, home, hosts_up, mebibytes, wait_until
from launch import OVER_TCP
from tools import FAIRING, figure, header, output, program, row, scrape

MINUTES = float(os.environ.get("FAIRING_SOAK_MINUTES", "30"))
STAGES = 6
SETTINGS = "host_timeout = '6s'\nrerun_timeout = '6s'\nkill_grace = '1s'\n"
# The first two are measured, so they are only stopped. The third is also killed.
NAMES = ("n1", "n2", "n3")


class Soak:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.random = random.Random(1)
        self.folders = {name: stack.enter_context(home()) for name in NAMES}
        self.lives = {name: stack.enter_context(contextlib.ExitStack()) for name in NAMES}
        self.pids: dict[str, int] = {}
        self.faults = self.polls = 0
        self.manager = self.folders["n1"]
        self.env = {**os.environ, **OVER_TCP, "FAIRING_DIR": self.manager}
        self.mpi_check = program("mpi_check", "mpicc.openmpi")
        Path(self.manager, "soak.toml").write_text(SETTINGS)
        self.start("n1", "--config", f"{self.manager}/soak.toml")
        Path(self.manager, "token").write_text(output([FAIRING, "token", "--uses", "2"], self.env))
        for name in NAMES[1:]:
            self.start(name, "--join", f"{self.manager}/token")
        self.await_hosts()

    def start(self, name: str, *options: str) -> None:
        life = agent(self.folders[name], "--name", name, "--slots", "8", *options)
        self.pids[name] = self.lives[name].enter_context(life)

    def await_hosts(self) -> None:
        wait_until(lambda: len(hosts_up(self.manager)) == len(NAMES))

    def run(self, *words: str) -> None:
        """Faults may fail a job. A command that hangs ends the soak."""
        subprocess.run([FAIRING, *words], env=self.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False)

    def batch(self) -> None:
        submit = ["submit", "--output", "/dev/null", "--rerun"]
        for _ in range(10):
            self.run(*submit, "--", "sleep", "0.5")
        self.run(*submit, "--time", "1s", "--", "sleep", "5")
        self.run(*submit, "--wait", "--array", "1-100", "--", "true")
        time.sleep(1)

    def mpi(self) -> None:
        self.run("run", "-N", "3", self.mpi_check, "3")
        self.run("run", "-N", "3", "--", FAIRING, "gather", "hello")
        time.sleep(1)

    def poll(self) -> None:
        for command in ("jobs", "hosts", "shares"):
            self.run(command)
        self.polls += 3
        time.sleep(0.3)

    def fault(self) -> None:
        time.sleep(self.random.uniform(2, 10))
        self.faults += 1
        match self.random.choice([*NAMES, "agent", "keeper"]):
            case "agent":
                os.kill(self.pids["n3"], signal.SIGKILL)
                os.waitid(os.P_PID, self.pids["n3"], os.WEXITED | os.WNOWAIT)
                self.start("n3")
            case "keeper":
                os.kill(dict(helpers(self.folders["n3"]))["fairing-keeper"], signal.SIGKILL)
            case name:
                os.kill(self.pids[name], signal.SIGSTOP)
                time.sleep(self.random.uniform(0, 8))
                os.kill(self.pids[name], signal.SIGCONT)

    def stage(self) -> None:
        ends = time.monotonic() + MINUTES * 60 / STAGES

        def repeat(action: Callable[[], None]) -> None:
            while time.monotonic() < ends:
                action()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(repeat, [self.batch, self.mpi, self.poll, self.fault]))
        self.await_hosts()
        wait_until(lambda: json.loads(output([FAIRING, "jobs", "--json"], self.env)) == [], pause=1)
        # Idle threads go after ten seconds.
        time.sleep(12)

    def report(self, minute: float) -> None:
        pages = {host["name"]: scrape(host["metrics"]) for host in hosts_up(self.manager)}

        def total(name: str, series: str) -> int:
            return sum(int(value) for value in re.findall(rf"^fairing_{series}\b\S* (\d+)", pages[name], re.MULTILINE))

        pids = [self.pids["n1"], self.pids["n2"], dict(helpers(self.folders["n2"]))["fairing-keeper"]]
        memory = [figure(mebibytes(pid, "status", "RssAnon")) for pid in pids]
        descriptors, threads = ([len(os.listdir(f"/proc/{pid}/{what}")) for pid in pids] for what in ("fd", "task"))
        actors = [total(name, "actors") for name in NAMES[:2]]
        store = sum(path.stat().st_size for path in Path(self.manager, "private").glob("store.db*")) / 2**20
        held = (" / ".join(map(str, values)) for values in (memory, descriptors, threads, actors))
        counts = (total("n1", "tasks_ended_total"), total("n1", "fences_total"), self.polls, self.faults)
        row(figure(minute), *(f"{count:,}" for count in counts), *held, figure(store))


def soak() -> None:
    """Figures with slashes are those of the manager, another agent, and that one's keeper."""
    header("Minute", "Tasks", "Fences", "Polls", "Faults", "Private MiB", "Descriptors", "Threads", "Actors", "Store, MiB")
    with contextlib.ExitStack() as stack:
        cluster = Soak(stack)
        for stage in range(1, STAGES + 1):
            cluster.stage()
            cluster.report(MINUTES * stage / STAGES)
