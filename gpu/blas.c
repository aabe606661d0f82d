#include "gpu/blas.h"

#include "base/error.h"
#include "base/text.h"
#include "gpu/context.h"
#include "gpu/kernels.h"

#include <dlfcn.h>

enum { OP_N, OP_T };

#define FIND(blas, field, name) ((blas)->field = (__typeof__((blas)->field))dlsym(library, name))

static hearsay_status load(hs_blas *blas)
{
    char name[32];
    hs_format(name, sizeof name, "libcublas.so.%d", CUDART_VERSION / 1000);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library && FIND(blas, create, "cublasCreate_v2") &&
        FIND(blas, destroy, "cublasDestroy_v2") && FIND(blas, set_stream, "cublasSetStream_v2") &&
        FIND(blas, sgemm, "cublasSgemm_v2") && FIND(blas, describe, "cublasGetStatusString"))
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "cannot load cuBLAS (%s): add its folder to LD_LIBRARY_PATH", dlerror());
}

static bool check(hs_gpu *gpu, int status, const char *call)
{
    if (status != 0)
        hs_gpu_fail(gpu, call, gpu->blas.describe(status));
    return status == 0;
}

/* Hearsay creates a handle of its own, so the program's handle keeps its stream and its modes. */
hearsay_status hs_gpu_open_blas(hs_device *device)
{
    hs_gpu *gpu = (hs_gpu *)device;
    hs_blas *blas = &gpu->blas;
    HS_TRY(load(blas));
    if (!blas->handle && hs_gpu_enter_if_ok(gpu)) {
        void *handle;
        if (check(gpu, blas->create(&handle), "cublasCreate")) {
            blas->handle = handle;
            check(gpu, blas->set_stream(handle, gpu->streams[HS_KERNELS]), "cublasSetStream");
        }
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

/* cuBLAS is column-major, so it sees our row-major matrix as its transpose. */
void hs_gpu_multiply(hs_device *device, hs_factor out, hs_matrix m, bool transposed, hs_factor in)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (!hs_gpu_enter_if_ok(gpu))
        return;
    int status =
        gpu->blas.sgemm(gpu->blas.handle, transposed ? OP_N : OP_T, OP_N, (int)out.length,
                        (int)in.rank, (int)in.length, &(float){1}, m.entries, (int)m.columns,
                        in.entries, (int)in.length, &(float){0}, out.entries, (int)out.length);
    check(gpu, status, "cublasSgemm");
    hs_gpu_leave(gpu);
}
