/* libfabric, loaded at run time.
 *
 * Linking it would cost every program 200 ms, and would let the constructors of the libraries
 * behind it replace the program's signal handlers before Hearsay could save them.
 */
#pragma once

#include <hearsay.h>
#include <rdma/fabric.h>
#include <stdbool.h>

/* The calls that libfabric exports. The rest are inline functions that go through its objects. */
typedef struct {
    uint32_t release; /* the library's version */
    uint32_t version; /* the newest API version that both the headers and the library have */
    int (*getinfo)(uint32_t, const char *, const char *, uint64_t, const struct fi_info *,
                   struct fi_info **);
    struct fi_info *(*dupinfo)(const struct fi_info *);
    void (*freeinfo)(struct fi_info *);
    int (*fabric)(struct fi_fabric_attr *, struct fid_fabric **, void *);
    const char *(*strerror)(int);
} hs_libfabric_calls;

/* Set by hs_libfabric_load, and constant from then on. */
extern hs_libfabric_calls hs_libfabric;

/* Loads the library once for the process. `job` is the same on all ranks, and is not secret. */
hearsay_status hs_libfabric_load(const uint64_t job[2], int ranks);

/* Providers install signal handlers as they load and open, so bracket such calls with these two. A
 * process-wide mutex is held in between, so sessions in different threads take turns. */
void hs_libfabric_save_signals(void);
void hs_libfabric_restore_signals(void);
