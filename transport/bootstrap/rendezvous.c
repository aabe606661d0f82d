#include "transport/bootstrap/rendezvous.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/siphash.h"
#include "base/text.h"
#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Hashes the host name, the boot id, /dev/shm and the network namespace. By the name alone,
 * containers or nodes cloned from one image would be taken for one host. */
static uint64_t identify_host(void)
{
    struct {
        char name[HS_HOST_BYTES], boot[40];
        uint64_t files[2][2];
    } identity;
    memset(&identity, 0, sizeof identity);
    gethostname(identity.name, sizeof identity.name - 1);
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (boot) {
        if (!fgets(identity.boot, sizeof identity.boot, boot))
            identity.boot[0] = '\0';
        fclose(boot);
    }
    const char *paths[] = {"/dev/shm", "/proc/self/ns/net"};
    for (size_t i = 0; i < HS_COUNT(paths); i++) {
        struct stat file;
        if (stat(paths[i], &file) == 0) {
            identity.files[i][0] = file.st_dev;
            identity.files[i][1] = file.st_ino;
        }
    }
    return hs_siphash((uint64_t[]){0, 0}, &identity, sizeof identity);
}

hearsay_status hs_rendezvous_open(hs_rendezvous *r, const hs_launch *launch, double timeout)
{
    *r = (hs_rendezvous){launch, timeout, .host = identify_host()};
    HS_TRY(HS_ALLOCATE(r->sockets, (size_t)launch->size, "the rendezvous"));
    for (int rank = 0; rank < launch->size; rank++)
        r->sockets[rank] = -1;
    return launch->rank == 0 ? hs_rendezvous_serve(r) : hs_rendezvous_connect(r);
}

void hs_rendezvous_close(hs_rendezvous *r)
{
    for (int rank = 0; r->sockets && rank < r->launch->size; rank++)
        hs_socket_close(&r->sockets[rank]);
    free(r->sockets);
    r->sockets = NULL;
}

static hearsay_status receive(hs_rendezvous *r, int rank, hs_frame *frame, double deadline,
                              hs_progress_callback progress)
{
    if (hs_socket_wait_readable(r->sockets[rank], deadline, progress) &&
        hs_frame_receive(r->sockets[rank], frame, deadline))
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_PEER, "rank %d was lost while the ranks connected: %s", rank,
                   strerror(errno));
}

static hearsay_status gather_as_client(hs_rendezvous *r, hs_frame own, hs_gathered *all,
                                       hs_progress_callback progress)
{
    double deadline = hs_now() + r->timeout + 1;
    hs_frame answer;
    /* A failed send needs no check: the receive gets the error that rank 0 sent before it left, or
     * fails for lack of an answer. */
    hs_frame_send(r->sockets[0], own.status, own.data, own.bytes, deadline);
    HS_TRY(receive(r, 0, &answer, deadline, progress));
    *all = (hs_gathered){answer.data, answer.bytes / (size_t)r->launch->size};
    if (answer.status < 0)
        return hs_fail(answer.status, "%s", *answer.data ? answer.data : "rank 0 gave no reason");
    if (own.status < 0 || all->stride < own.bytes || all->stride % 8 != 0)
        return hs_fail(HEARSAY_ERROR_PEER, "rank 0's answer does not fit what this rank sent");
    return HEARSAY_OK;
}

static hearsay_status pack(const hs_frame *frames, int size, hs_gathered *all)
{
    for (int rank = 0; rank < size; rank++) {
        if (frames[rank].status < 0)
            return hs_fail(frames[rank].status, "rank %d: %s", rank, frames[rank].data);
        all->stride = hs_max(all->stride, hs_round_up(frames[rank].bytes, 8));
    }
    HS_TRY(HS_ALLOCATE(all->records, (size_t)size * all->stride, "the ranks' addresses"));
    for (int rank = 0; rank < size; rank++)
        if (frames[rank].bytes > 0)
            memcpy(all->records + (size_t)rank * all->stride, frames[rank].data,
                   frames[rank].bytes);
    return HEARSAY_OK;
}

static hearsay_status gather_as_server(hs_rendezvous *r, hs_frame own, hs_gathered *all,
                                       hs_progress_callback progress)
{
    int size = r->launch->size;
    double deadline = hs_now() + r->timeout;
    hs_frame *frames = hs_allocate((size_t)size, sizeof *frames, "the rendezvous");
    if (!frames)
        return hs_rendezvous_fail_clients(r, HEARSAY_ERROR_PEER);
    frames[0] = own;
    hearsay_status status = HEARSAY_OK;
    for (int rank = 1; rank < size && status == HEARSAY_OK; rank++)
        status = receive(r, rank, &frames[rank], deadline, progress);
    if (status == HEARSAY_OK)
        status = pack(frames, size, all);
    for (int rank = 1; rank < size; rank++)
        free(frames[rank].data);
    free(frames);
    if (status < 0)
        return hs_rendezvous_fail_clients(r, status);
    for (int rank = 1; rank < size; rank++)
        hs_frame_send(r->sockets[rank], HEARSAY_OK, all->records, (size_t)size * all->stride,
                      deadline);
    return HEARSAY_OK;
}

hearsay_status hs_rendezvous_allgather(hs_rendezvous *r, hearsay_status status, const void *record,
                                       size_t bytes, hs_gathered *all,
                                       hs_progress_callback progress)
{
    char message[HS_ERROR_BYTES];
    hs_frame own = {status, bytes, (char *)record};
    if (status < 0) {
        hs_format(message, sizeof message, "%s", hearsay_last_error());
        own = (hs_frame){status, strlen(message), message};
    }
    hs_gathered gathered = {0};
    status = r->launch->rank == 0 ? gather_as_server(r, own, &gathered, progress)
                                  : gather_as_client(r, own, &gathered, progress);
    if (all && status == HEARSAY_OK)
        *all = gathered;
    else
        free(gathered.records);
    return status;
}
