/* The backend on a GPU. cuBLAS is loaded when it is asked for, so that the same program starts
 * quickly on a node that has no CUDA. */
#include "cuda_backend.h"
#include "program.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdio.h>

cudaStream_t cuda_stream;
static bool failed;

static struct {
    __typeof__(&cublasCreate_v2) cublasCreate_v2;
    __typeof__(&cublasDestroy_v2) cublasDestroy_v2;
    __typeof__(&cublasSetStream_v2) cublasSetStream_v2;
    __typeof__(&cublasSgemm_v2) cublasSgemm_v2;
    __typeof__(&cublasSgemmStridedBatched) cublasSgemmStridedBatched;
    cublasHandle_t handle;
} blas;

bool cuda_check(cudaError_t result, const char *call)
{
    if (result != cudaSuccess && !failed)
        say("%s failed: %s", call, cudaGetErrorString(result));
    failed |= result != cudaSuccess;
    return !failed;
}

static bool blas_check(cublasStatus_t result, const char *call)
{
    if (result != CUBLAS_STATUS_SUCCESS && !failed)
        say("%s failed with status %d", call, (int)result);
    failed |= result != CUBLAS_STATUS_SUCCESS;
    return !failed;
}

#define CUDA(call, ...) cuda_check(call(__VA_ARGS__), #call)
#define BLAS(call, ...) blas_check(blas.call(__VA_ARGS__), #call)
#define FIND(library, call) (blas.call = (__typeof__(blas.call))dlsym(library, #call))

static bool load_cublas(void)
{
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW);
    if (library && FIND(library, cublasCreate_v2) && FIND(library, cublasDestroy_v2) &&
        FIND(library, cublasSetStream_v2) && FIND(library, cublasSgemm_v2) &&
        FIND(library, cublasSgemmStridedBatched))
        return true;
    return complain("cannot load cuBLAS (%s); put it on LD_LIBRARY_PATH", dlerror());
}

static void *allocate(size_t bytes)
{
    void *memory;
    return CUDA(cudaMalloc, &memory, bytes) && CUDA(cudaMemsetAsync, memory, 0, bytes, cuda_stream)
               ? memory
               : NULL;
}

static void release(void *memory)
{
    cudaFree(memory);
}

static bool copy(void *to, const void *from, size_t bytes)
{
    return CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, cuda_stream) &&
           CUDA(cudaStreamSynchronize, cuda_stream);
}

static cublasOperation_t form(bool is_transposed)
{
    return is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS is column-major, so to it this is cᵀ = bᵀ·aᵀ. */
static void multiply(float *c, factor a, factor b, float beta, int m, int n, int k)
{
    BLAS(cublasSgemm_v2, blas.handle, form(b.transposed), form(a.transposed), n, m, k, &(float){1},
         b.entries, b.transposed ? k : n, a.entries, a.transposed ? m : k, &beta, c, n);
}

static void multiply_each(stack c, stack a, stack b, int count, int m, int n, int k)
{
    BLAS(cublasSgemmStridedBatched, blas.handle, form(b.transposed), form(a.transposed), n, m, k,
         &(float){1}, b.first, b.pitch, b.stride, a.first, a.pitch, a.stride, &(float){0}, c.first,
         c.pitch, c.stride, count);
}

static void close_cuda(void)
{
    blas.cublasDestroy_v2(blas.handle);
    cudaStreamDestroy(cuda_stream);
}

const backend *open_cuda(int gpu, void **stream)
{
    static const backend cuda = {allocate,      release,          copy,      multiply,
                                 multiply_each, &cuda_operations, close_cuda};
    bool opened = load_cublas() && CUDA(cudaSetDevice, gpu) &&
                  CUDA(cudaStreamCreateWithPriority, &cuda_stream, cudaStreamNonBlocking, 0) &&
                  BLAS(cublasCreate_v2, &blas.handle) &&
                  BLAS(cublasSetStream_v2, blas.handle, cuda_stream);
    *stream = cuda_stream;
    return opened ? &cuda : NULL;
}
