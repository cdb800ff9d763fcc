"""Parsl's GridEngineProvider: a pilot job that runs apps and is deleted, and a job that fails."""

import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.providers import GridEngineProvider


@parsl.python_app
def square(number: int) -> int:
    return number * number


@parsl.bash_app
def fail() -> str:
    return "exit 3"


def await_state(provider: GridEngineProvider, job: str, state: JobState) -> None:
    while provider.status([job])[0].state != state:
        time.sleep(0.1)


def main() -> None:
    provider = GridEngineProvider(queue="all.q", scheduler_options="#$ -V -pe smp 2")
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    with parsl.load(parsl.Config(executors=[executor], strategy="none")):
        print(sum(future.result() for future in [square(number) for number in range(100)]))
        print(fail().exception().exitcode)
        [pilot] = provider.resources
        await_state(provider, pilot, JobState.RUNNING)
        # This provider calls every job that has left qstat completed.
        await_state(provider, provider.submit("exit 3", 1), JobState.COMPLETED)


if __name__ == "__main__":
    main()
