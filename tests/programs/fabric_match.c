/* Times libfabric's tag matching as `fairing perftest --test match` times Fairing's.
 *
 *   cc -O2 fabric_match.c -o fabric_match $(pkg-config --cflags --libs libfabric)
 *   FI_TCP_MAX_SAVED=20000 ./fabric_match PROVIDER exact|masked
 *
 * One endpoint sends 10,000 messages of 8 bytes to another in the same process, over loopback.
 * Once all are waiting, they are received newest first. It prints the microseconds for each receive.
 */
#include <err.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { MESSAGES = 10000, SENDER = 0, RECEIVER = 1 };
static struct fid_ep *endpoints[2];
static struct fid_cq *queues[2];

#define CHECK(call) check((call), #call)
static void check(long status, const char *call)
{
    if (status < 0) errx(1, "%s: %s", call, fi_strerror((int)-status));
}

/* Says whether an operation of that side has completed. */
static int progress(int side)
{
    struct fi_cq_entry entry;
    ssize_t status = fi_cq_read(queues[side], &entry, 1);
    if (status != -FI_EAGAIN) CHECK(status);
    return status == 1;
}

static void receive(uint64_t tag, uint64_t ignore)
{
    struct fi_context2 context;
    uint64_t payload;
    CHECK(fi_trecv(endpoints[RECEIVER], &payload, sizeof payload, NULL, FI_ADDR_UNSPEC, tag, ignore, &context));
    while (!progress(RECEIVER)) progress(SENDER);
    if (payload != tag) errx(1, "the wrong message arrived");
}

int main(int argc, char **argv)
{
    if (argc != 3) errx(2, "usage: fabric_match PROVIDER exact|masked");
    uint64_t ignore = strcmp(argv[2], "masked") ? 0 : 0xffffULL << 32;
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup(argv[1]);
    int is_tcp = !strcmp(argv[1], "tcp");
    CHECK(fi_getinfo(FI_VERSION(1, 17), is_tcp ? "127.0.0.1" : NULL, NULL, is_tcp ? FI_SOURCE : 0, hints, &info));

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    fi_addr_t peers[2];
    for (int side = SENDER; side <= RECEIVER; side++) {
        char name[256];
        size_t length = sizeof name;
        CHECK(fi_endpoint(domain, info, &endpoints[side], NULL));
        CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queues[side], NULL));
        CHECK(fi_ep_bind(endpoints[side], &queues[side]->fid, FI_TRANSMIT | FI_RECV));
        CHECK(fi_ep_bind(endpoints[side], &addresses->fid, 0));
        CHECK(fi_enable(endpoints[side]));
        CHECK(fi_getname(&endpoints[side]->fid, name, &length));
        CHECK(fi_av_insert(addresses, name, 1, &peers[side], 0, NULL));
    }

    for (uint64_t tag = 0; tag <= MESSAGES; tag++) {
        uint64_t on_wire = tag | (ignore & tag << 32);
        ssize_t status;
        while ((status = fi_tinject(endpoints[SENDER], &tag, sizeof tag, peers[RECEIVER], on_wire)) == -FI_EAGAIN)
            progress(SENDER), progress(RECEIVER);
        CHECK(status);
    }
    /* The last message says that all the others are there. */
    receive(MESSAGES, ignore);

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (uint64_t tag = MESSAGES; tag-- > 0;) receive(tag, ignore);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.3f\n", ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / MESSAGES);
    for (int side = SENDER; side <= RECEIVER; side++) fi_close(&endpoints[side]->fid);
    return 0;
}
