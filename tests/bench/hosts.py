"""What hosts cost: a manager that hears from thousands of them, and an agent that has nothing to do."""

import contextlib
import ctypes
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tools import FAIRING, ROOT, figure, header, milliseconds, output, row, scrape

HOSTS = 10_000
# Three reports from each host.
SECONDS = 30
GIVE_UP_AFTER = 300
REPORT_LOAD = ROOT / "target/release/examples/report_load"


def wait_until(holds: Callable[[], object], pause: float = 0.05) -> None:
    give_up = time.monotonic() + GIVE_UP_AFTER
    while not holds():
        if time.monotonic() > give_up:
            raise TimeoutError(f"nothing came of {GIVE_UP_AFTER} s")
        time.sleep(pause)


def helpers(folder: str) -> Iterator[tuple[str, int]]:
    """The keeper and the guard of the agent in this folder."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name, *arguments = (process / "cmdline").read_bytes().split(b"\0")
            if name in (b"fairing-keeper", b"fairing-guard") and os.fsencode(folder) in arguments:
                yield name.decode(), int(process.name)


@contextlib.contextmanager
def home() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="hosts") as folder:
        try:
            yield folder
        finally:
            for name, pid in helpers(folder):
                if name == "fairing-keeper":
                    os.kill(pid, signal.SIGTERM)
            wait_until(lambda: not any(helpers(folder)))


@contextlib.contextmanager
def agent(folder: str, *options: str, binary: str = FAIRING) -> Iterator[int]:
    command = [binary, "agent", "--dir", folder, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            ask, env = [FAIRING, "jobs"], {**os.environ, "FAIRING_DIR": folder}
            wait_until(lambda: subprocess.run(ask, env=env, capture_output=True, check=False).returncode == 0)
            yield process.pid
        finally:
            process.kill()


def hosts_up(folder: str) -> list[dict]:
    hosts = json.loads(output([FAIRING, "hosts", "--json"], {"FAIRING_DIR": folder}))
    return [host for host in hosts if host["state"] == "up"]


def cpu_seconds(pid: int) -> float:
    """To the nanosecond, since clock ticks are too coarse for an idle process."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def percent_of_a_core(*pids: int) -> float:
    start, used = time.monotonic(), sum(map(cpu_seconds, pids))
    time.sleep(SECONDS)
    return (sum(map(cpu_seconds, pids)) - used) / (time.monotonic() - start) * 100


def mebibytes(pid: int, file: str, field: str) -> float:
    return int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)[1]) / 1024


def footprint(pid: int) -> list[float]:
    return [mebibytes(pid, "smaps_rollup", field) for field in ("Rss", "Pss", "Anonymous")]


def accepted(address: str) -> int:
    return int(re.search(r'fairing_reports_total\{outcome="accepted"\} (\d+)', scrape(address))[1])


def reports() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < HOSTS * 1.5:
        raise RuntimeError(f"{HOSTS} links need a higher limit on open files than {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with home() as folder, contextlib.ExitStack() as load:
        env = {**os.environ, "FAIRING_DIR": folder}
        with agent(folder, "--slots", "0") as manager:
            wait_until(lambda: hosts_up(folder))
            metrics = hosts_up(folder)[0]["metrics"]
            load.enter_context(subprocess.Popen([REPORT_LOAD, str(HOSTS)], env=env, stdin=subprocess.PIPE))
            wait_until(lambda: len(hosts_up(folder)) > HOSTS, pause=2)
            before = accepted(metrics)
            share = percent_of_a_core(manager)
            rate = (accepted(metrics) - before) / SECONDS
            listing, peak = milliseconds([FAIRING, "hosts"], env), mebibytes(manager, "status", "VmHWM")
        start = time.monotonic()
        with agent(folder, "--slots", "0") as manager:
            wait_until(lambda: len(hosts_up(folder)) > HOSTS, pause=2)
            restart = [time.monotonic() - start, cpu_seconds(manager), mebibytes(manager, "status", "VmHWM")]
    names = ["All up after a restart, s", "CPU for that, s", "Peak MiB, restart"]
    header("Hosts", "Reports/s", "% of a core", "Peak MiB", "`fairing hosts`, ms", *names)
    row(f"{HOSTS:,}", *map(figure, [rate, share, peak, listing, *restart]))


def idle() -> None:
    with home() as first, home() as second:
        # With a binary of its own, the manager shares none of the pages that are measured.
        copy, token = shutil.copy(FAIRING, first), Path(first, "token")
        with agent(first, "--name", "n1", "--slots", "0", binary=copy):
            token.write_text(output([FAIRING, "token"], {"FAIRING_DIR": first}))
            with agent(second, "--name", "n2", "--slots", "1", "--join", str(token)) as pid:
                output([FAIRING, "submit", "--wait", "--output", "/dev/null", "--", "true"], {"FAIRING_DIR": first})
                wait_until(lambda: "fairing-guard" not in dict(helpers(second)), pause=1)
                processes = {"fairing agent": pid, **dict(helpers(second))}
                share = percent_of_a_core(*processes.values())
                table = {name: footprint(pid) for name, pid in processes.items()}
    header("Process", "RSS, MiB", "PSS, MiB", "Private, MiB", "% of a core")
    for name, sizes in table.items():
        row(f"`{name}`", *map(figure, sizes), "")
    # They run one binary, whose pages the sum of RSS counts for each of them, and that of PSS once.
    row("Together", *(figure(sum(column)) for column in zip(*table.values(), strict=True)), figure(share))
