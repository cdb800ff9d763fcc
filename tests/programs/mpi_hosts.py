"""Gathers each rank's host through mpi4py. Rank 0 prints them in rank order."""

import os

from mpi4py import MPI

hosts = MPI.COMM_WORLD.allgather(os.environ["FAIRING_HOST"])
if MPI.COMM_WORLD.rank == 0:
    print(*hosts)
