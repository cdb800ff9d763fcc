/* Uses PMIx as an MPI library would, but starts in milliseconds and never spins.
 * Every rank that sees the right data prints "ok".
 *
 *   pmix_probe rounds COUNT SLOW   back-to-back fences with new data; rank SLOW dawdles
 *   pmix_probe subsets             fences over ranks {0,1} and {0,2,3} at once, then over all
 *   pmix_probe modex               reads every rank's data without a collecting fence
 *   pmix_probe exit RANK           RANK finalizes and exits instead of entering the second fence
 *   pmix_probe early RANK          the same, and the others enter it once there is a file named "go"
 *   pmix_probe outlast             rank 0 leaves, and the others fence without it
 *   pmix_probe hang-up RANK        RANK drops its connection there instead, and is slow to exit
 *   pmix_probe stall RANK          RANK enters the second fence once there is a file named "go"
 *   pmix_probe unserved            prints the answers to requests that a launcher need not serve
 */
#include <err.h>
#include <pmix.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static pmix_proc_t self;
static unsigned size;

static void check(pmix_status_t rc, const char *what)
{
    if (rc != PMIX_SUCCESS) errx(1, "rank %u: %s: %s", self.rank, what, PMIx_Error_string(rc));
}

static pmix_proc_t peer(unsigned rank)
{
    pmix_proc_t proc = self;
    proc.rank = rank;
    return proc;
}

static pmix_info_t flag(const char *key)
{
    pmix_info_t info;
    PMIX_INFO_CONSTRUCT(&info);
    PMIx_Info_load(&info, key, &(bool){true}, PMIX_BOOL);
    return info;
}

static void put(unsigned round)
{
    pmix_key_t key;
    snprintf(key, sizeof key, "round-%u", round);
    pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = 1000 * round + self.rank};
    check(PMIx_Put(PMIX_GLOBAL, key, &value), "PMIx_Put");
    check(PMIx_Commit(), "PMIx_Commit");
}

/* With `at_hand`, the data must have come with a fence: the server may not go and fetch it. */
static void expect(unsigned round, unsigned rank, bool at_hand)
{
    pmix_key_t key;
    snprintf(key, sizeof key, "round-%u", round);
    pmix_proc_t owner = peer(rank);
    pmix_info_t immediate = flag(PMIX_IMMEDIATE);
    pmix_value_t *value;
    check(PMIx_Get(&owner, key, at_hand ? &immediate : NULL, at_hand, &value), key);
    if (value->data.uint32 != 1000 * round + rank)
        errx(1, "rank %u: %s of rank %u is %u", self.rank, key, rank, value->data.uint32);
}

static void exchange(unsigned round)
{
    pmix_info_t collect = flag(PMIX_COLLECT_DATA);
    put(round);
    check(PMIx_Fence(NULL, 0, &collect, 1), "PMIx_Fence");
    for (unsigned rank = 0; rank < size; rank++) expect(round, rank, true);
}

static void rounds(unsigned count, unsigned slow)
{
    for (unsigned round = 0; round < count; round++) {
        if (self.rank == slow) usleep(round % 3 * 1000);
        exchange(round);
        check(PMIx_Fence(NULL, 0, NULL, 0), "PMIx_Fence");
    }
}

static void on_done(pmix_status_t rc, void *done)
{
    check(rc, "PMIx_Fence_nb");
    *(_Atomic bool *)done = true;
}

/* The sets share their first member. Rank 1 joins the pair only after the trio has finished. */
static void subsets(void)
{
    static _Atomic bool done;
    pmix_proc_t pair[] = {peer(0), peer(1)}, trio[] = {peer(0), peer(2), peer(3)};
    pmix_info_t collect = flag(PMIX_COLLECT_DATA);
    put(0);
    if (self.rank == 1) {
        while (access("trio", F_OK)) usleep(5000);
        check(PMIx_Fence(pair, 2, &collect, 1), "PMIx_Fence(pair)");
        expect(0, 0, true);
        return;
    }
    if (self.rank == 0) check(PMIx_Fence_nb(pair, 2, &collect, 1, on_done, &done), "PMIx_Fence_nb");
    check(PMIx_Fence(trio, 3, &collect, 1), "PMIx_Fence(trio)");
    for (int i = 0; i < 3; i++) expect(0, trio[i].rank, true);
    if (self.rank == 0) {
        if (done) errx(1, "the pair's fence did not wait for rank 1");
        fclose(fopen("trio", "w"));
        while (!done) usleep(5000);
        expect(0, 1, true);
    }
}

/* For three ranks. Rank 1 is in the pair's fence until rank 2 has seen "go". */
static void outlast(void)
{
    pmix_proc_t pair[] = {peer(1), peer(2)};
    exchange(0);
    while (self.rank == 2 && access("go", F_OK)) usleep(20000);
    if (self.rank != 0) check(PMIx_Fence(pair, 2, NULL, 0), "PMIx_Fence(pair)");
    check(PMIx_Finalize(NULL, 0), "PMIx_Finalize");
    puts("ok");
    exit(0);
}

static void modex(void)
{
    put(0);
    check(PMIx_Fence(NULL, 0, NULL, 0), "PMIx_Fence");
    for (unsigned rank = 0; rank < size; rank++) expect(0, rank, false);
}

static void miss_fence(const char *how)
{
    if (!strcmp(how, "stall")) {
        puts("stalled");
        while (access("go", F_OK)) usleep(20000);
        return;
    }
    /* The harder case is that the others are in the fence already. */
    usleep(200000);
    if (!strcmp(how, "hang-up")) {
        for (int fd = 3; fd < 256; fd++) shutdown(fd, SHUT_RDWR);
        usleep(500000);
        _exit(5);
    }
    exit(PMIx_Finalize(NULL, 0) != PMIX_SUCCESS);
}

static void unserved(void)
{
    pmix_app_t app;
    PMIX_APP_CONSTRUCT(&app);
    app.cmd = "/bin/true";
    app.argv = (char *[]){app.cmd, NULL};
    app.maxprocs = 1;
    pmix_nspace_t children;
    pmix_info_t service = flag("service");
    printf("spawn: %s\n", PMIx_Error_string(PMIx_Spawn(NULL, 0, &app, 1, children)));
    printf("publish: %s\n", PMIx_Error_string(PMIx_Publish(&service, 1)));
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(PMIx_Init(&self, NULL, 0), "PMIx_Init");
    pmix_proc_t all = peer(PMIX_RANK_WILDCARD);
    pmix_value_t *value;
    check(PMIx_Get(&all, PMIX_JOB_SIZE, NULL, 0, &value), "PMIx_Get(job size)");
    size = value->data.uint32;

    const char *mode = argc > 1 ? argv[1] : "";
    if (argc == 4 && !strcmp(mode, "rounds")) {
        rounds(atoi(argv[2]), atoi(argv[3]));
    } else if (argc == 3) {
        exchange(0);
        if (self.rank == (unsigned)atoi(argv[2])) miss_fence(mode);
        while (!strcmp(mode, "early") && access("go", F_OK)) usleep(20000);
        exchange(1);
    } else if (!strcmp(mode, "subsets")) {
        subsets();
    } else if (!strcmp(mode, "outlast")) {
        outlast();
    } else if (!strcmp(mode, "modex")) {
        modex();
    } else if (!strcmp(mode, "unserved")) {
        unserved();
    } else {
        errx(2, "see the top of pmix_probe.c for its arguments");
    }
    check(PMIx_Fence(NULL, 0, NULL, 0), "PMIx_Fence");
    check(PMIx_Finalize(NULL, 0), "PMIx_Finalize");
    puts("ok");
    return 0;
}
