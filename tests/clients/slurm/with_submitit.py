"""submitit: an array, two nodes, a failure, a requeue after a signal, and a cancelled job."""

import subprocess
import time
from pathlib import Path

import submitit


def square(number: int) -> float:
    return number**3 / number


def whereabouts() -> tuple[int, str]:
    environment = submitit.JobEnvironment()
    return environment.global_rank, environment.hostnames[environment.node]


def await_file(name: str) -> None:
    while not Path(name).exists():
        time.sleep(0.05)


class Resumable(submitit.helpers.Checkpointable):
    def __init__(self) -> None:
        self.runs = 0

    def __call__(self, mark: str) -> int:
        self.runs += 1
        if self.runs == 1:
            Path(mark).touch()
            await_file("never")
        return self.runs


def main() -> None:
    executor = submitit.AutoExecutor("logs")
    print(executor.cluster)
    executor.update_parameters(name="my run", timeout_min=20, mem_gb=0.5, slurm_array_parallelism=2)
    squares = executor.map_array(square, [2, 3, 0])
    resumed, cancelled = (executor.submit(Resumable(), mark) for mark in ["resumed", "cancelled"])
    executor.update_parameters(nodes=2, tasks_per_node=1)
    spread = executor.submit(whereabouts)

    await_file("resumed")
    subprocess.run(["scancel", resumed.job_id, "--signal", "USR2"], check=True)
    await_file("cancelled")
    cancelled.cancel()
    print([job.result() for job in squares[:2]], "ZeroDivisionError" in str(squares[2].exception()))
    print(resumed.result(), spread.results())
    while not cancelled.get_info(mode="force")["State"].startswith("CANCELLED"):
        time.sleep(0.05)
    print(cancelled.done())


if __name__ == "__main__":
    main()
