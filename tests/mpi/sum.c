/* Adds up the ranks, and prints a line for each. An argument is a command that each rank runs first. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, size, sum;
    char command[1024];
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > 1) {
        snprintf(command, sizeof command, "rank=%d; %s", rank, words[1]);
        int status = system(command);
        if (status != 0) exit(WEXITSTATUS(status));
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d of %d: sum %d on %s\n", rank, size, sum, getenv("RIDE_NODE"));
#ifdef MPICH
    /* Over TCP, MPICH 4.0 may hang if one rank finalizes while another is still in the sum. */
    fflush(stdout);
    usleep(500000);
#endif
    MPI_Finalize();
}
