/* Matrix products on OpenBLAS, which is loaded with dlopen on first use and never unloaded.
 *
 * OpenBLAS's thread count belongs to the program. So a product is cut into tiles that are too small
 * for OpenBLAS to parallelise, and Hearsay's thread pool shares out the tiles. Tile sizes depend
 * only on the shape, so the bits do not depend on any thread count.
 */
#include "base/memory.h"
#include "cpu/isa.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

/* The constants of the CBLAS interface, so that building needs no header. */
enum { COLUMN_MAJOR = 102, NO_TRANSPOSE = 111, TRANSPOSE = 112 };
typedef void gemm(int order, int op_a, int op_b, int m, int n, int k, float alpha, const float *a,
                  int lda, const float *b, int ldb, float beta, float *c, int ldc);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gemm *sgemm;
static bool is_reentrant; /* a single-threaded OpenBLAS may have no locks */

/* OpenBLAS starts its threads as it loads. Signals are blocked meanwhile, so that those threads
 * never receive the program's signals. */
static hearsay_status load(void)
{
    sigset_t all, signals;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &signals);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    int (*threading)(void) =
        library ? (int (*)(void))dlsym(library, "openblas_get_parallel") : NULL;
    sgemm = threading ? (gemm *)dlsym(library, "cblas_sgemm") : NULL;
    if (!sgemm)
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "cannot load OpenBLAS (%s): install it, load its module, or add its folder "
                       "to LD_LIBRARY_PATH",
                       dlerror());
    is_reentrant = threading() != 0;
    return HEARSAY_OK;
}

hearsay_status hs_cpu_open_blas(hs_device *device)
{
    pthread_mutex_lock(&lock);
    hearsay_status status = sgemm ? HEARSAY_OK : load();
    pthread_mutex_unlock(&lock);
    return status;
}

/* OpenBLAS runs a product of up to TILE_PRODUCTS multiplications on the calling thread. */
enum { TILE_PRODUCTS = 1 << 18, TILE_ROWS = 64 };

typedef struct {
    hs_factor out, in;
    hs_matrix m;
    bool transposed;
} job;

/* A band is the rows of `out` that one tile covers, and the range in which a band begins computes
 * all of it. A column-major BLAS sees our row-major matrix as its transpose. */
static void multiply_bands(const void *self, size_t first, size_t end)
{
    const job j = *(const job *)self;
    size_t tile_columns = TILE_PRODUCTS / TILE_ROWS / j.in.rank;
    size_t band = j.transposed ? tile_columns : TILE_ROWS;
    size_t depth = j.transposed ? TILE_ROWS : tile_columns;
    for (size_t at = hs_divide_up(first, band * j.in.length) * band; at * j.in.length < end;
         at += band) {
        for (size_t done = 0; done < j.in.length; done += depth) {
            size_t corner = j.transposed ? done * j.m.columns + at : at * j.m.columns + done;
            sgemm(COLUMN_MAJOR, j.transposed ? NO_TRANSPOSE : TRANSPOSE, NO_TRANSPOSE,
                  (int)hs_min(band, j.out.length - at), (int)j.in.rank,
                  (int)hs_min(depth, j.in.length - done), 1, j.m.entries + corner, (int)j.m.columns,
                  j.in.entries + done, (int)j.in.length, done > 0 ? 1 : 0, j.out.entries + at,
                  (int)j.out.length);
        }
    }
}

void hs_cpu_multiply(hs_device *device, hs_factor out, hs_matrix m, bool transposed, hs_factor in)
{
    hs_thread_pool_run(is_reentrant ? hs_cpu_of(device)->pool : NULL, multiply_bands,
                       &(job){out, in, m, transposed}, m.rows * m.columns);
}
