/* An MPI job in which one rank goes wrong, while the others wait for it in a barrier.
 *
 * Usage: mpi_fault RANK FAULT
 *
 *   abort   calls MPI_Abort with code 7
 *   crash   is killed
 *   leave   exits with status 0, without MPI_Finalize
 *   spawn   calls MPI_Comm_spawn, and if that fails, says so and aborts with code 9
 *   stall   prints "stalled", and waits until there is a file named "go"
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void spawn(void)
{
    MPI_Comm children;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (MPI_Comm_spawn("/bin/true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children,
                       MPI_ERRCODES_IGNORE) != MPI_SUCCESS) {
        puts("MPI_Comm_spawn failed");
        MPI_Abort(MPI_COMM_WORLD, 9);
    }
}

static void go_wrong(const char *fault)
{
    if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(fault, "crash")) raise(SIGKILL);
    if (!strcmp(fault, "leave")) _exit(0);
    if (!strcmp(fault, "spawn")) spawn();
    if (!strcmp(fault, "stall")) {
        puts("stalled");
        while (access("go", F_OK)) usleep(20000);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: mpi_fault RANK FAULT\n");
        return 2;
    }
    int rank;
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == atoi(argv[1])) go_wrong(argv[2]);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
