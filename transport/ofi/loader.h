/* libfabric, loaded at run time.
 *
 * Linking it would cost every program 200 ms, and let the constructors of the libraries behind it
 * replace the host's signal handlers before we could note what they were.
 */
#pragma once

#include <hearsay.h>
#include <rdma/fabric.h>
#include <signal.h>
#include <stdbool.h>

/* The rest of libfabric's calls are inline functions that go through its objects. */
typedef struct {
    uint32_t release; /* of the library */
    uint32_t version; /* of the interface that both the headers and the library have */
    int (*getinfo)(uint32_t, const char *, const char *, uint64_t, const struct fi_info *,
                   struct fi_info **);
    struct fi_info *(*dupinfo)(const struct fi_info *);
    void (*freeinfo)(struct fi_info *);
    int (*fabric)(struct fi_fabric_attr *, struct fid_fabric **, void *);
    const char *(*strerror)(int);
} hs_libfabric;

/* Loads it once for the process. `job` is the same on all ranks, and public. */
hearsay_status hs_libfabric_load(const hs_libfabric **, const uint64_t job[2], int ranks);

/* Providers install signal handlers as they load and open. Bracket such calls with these two,
 * which also make sessions in different threads take turns. */
typedef struct {
    struct sigaction actions[32];
} hs_signal_actions;

void hs_libfabric_save_signals(hs_signal_actions *);
void hs_libfabric_restore_signals(const hs_signal_actions *);
