#include "transport/ofi/loader.h"

#include "base/memory.h"
#include "base/text.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction saved[32]; /* by signal number; guarded by the mutex, as is loading */
hs_libfabric_calls hs_libfabric;

void hs_libfabric_save_signals(void)
{
    pthread_mutex_lock(&mutex);
    for (int number = 1; number < (int)HS_COUNT(saved); number++)
        sigaction(number, NULL, &saved[number]);
}

void hs_libfabric_restore_signals(void)
{
    for (int number = 1; number < (int)HS_COUNT(saved); number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved[number].sa_handler)
            sigaction(number, &saved[number], NULL);
    }
    pthread_mutex_unlock(&mutex);
}

/* Providers read these settings only from the environment, as they load. The user's own values
 * win. */
static void prepare_environment(const uint64_t job[2], int ranks)
{
    char uuid[40], peers[16];
    hs_format(peers, sizeof peers, "%d", ranks); /* otherwise rxm sizes its queues for 1024 peers */
    hs_format(uuid, sizeof uuid,
              "%08" PRIx64 "-%04" PRIx64 "-%04" PRIx64 "-%04" PRIx64 "-%012" PRIx64, job[0] >> 32,
              job[0] >> 16 & 0xffff, job[0] & 0xffff, job[1] >> 48, job[1] & 0xffffffffffff);
    const char *settings[][2] = {
        {"FI_PSM2_UUID", uuid},      {"FI_PSM3_UUID", uuid},   {"FI_OPX_UUID", uuid},
        {"FI_EFA_FORK_SAFE", "1"},   {"RDMAV_FORK_SAFE", "1"}, {"IPATH_NO_BACKTRACE", "1"},
        {"FI_UNIVERSE_SIZE", peers},
    };
    for (size_t i = 0; i < HS_COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 0);
}

static bool find_symbol(void *library, const char *name, void *function)
{
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

static hearsay_status load(const uint64_t job[2], int ranks)
{
    prepare_environment(job, ranks);
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
    uint32_t (*version)(void) = NULL;
    if (!library || !find_symbol(library, "fi_version", &version) ||
        !find_symbol(library, "fi_getinfo", &hs_libfabric.getinfo) ||
        !find_symbol(library, "fi_dupinfo", &hs_libfabric.dupinfo) ||
        !find_symbol(library, "fi_freeinfo", &hs_libfabric.freeinfo) ||
        !find_symbol(library, "fi_fabric", &hs_libfabric.fabric) ||
        !find_symbol(library, "fi_strerror", &hs_libfabric.strerror))
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "cannot load libfabric (%s): install it, load its module, or add its "
                       "folder to LD_LIBRARY_PATH",
                       dlerror());
    hs_libfabric.release = version();
    hs_libfabric.version =
        (uint32_t)hs_min(hs_libfabric.release, FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    return HEARSAY_OK;
}

hearsay_status hs_libfabric_load(const uint64_t job[2], int ranks)
{
    hs_libfabric_save_signals();
    hearsay_status status = hs_libfabric.version ? HEARSAY_OK : load(job, ranks);
    hs_libfabric_restore_signals();
    return status;
}
