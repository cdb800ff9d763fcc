"""Batch throughput, against the most that this machine can start."""

import json

from results import compare
from tools import FAIRING, fairing, interleave, milliseconds, output, program

TASKS = 20_000


def drain():
    spawn_floor = program("spawn_floor")
    submit = [FAIRING, "submit", "--wait", "--array", f"1-{TASKS}", "--output", "/dev/null", "--", "/bin/true"]
    with fairing(hosts=1, slots=16) as cluster:
        tracking = json.loads(output([FAIRING, "hosts", "--json"], cluster))[0]["tracking"]
        ours, floor = interleave(
            5,
            lambda: TASKS * 1000 / milliseconds(submit, cluster),
            lambda: float(output([spawn_floor, "vfork", "2", str(TASKS)]).split()[-2]),
        )
    compare(f"An array of {TASKS:,} x `/bin/true`, {tracking}", "tasks/s", ours, "`vfork` alone", floor)
