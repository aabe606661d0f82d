/* Emulates cuBLAS's matrix products, by running OpenBLAS on an emulated stream. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/threads.h"

#include <cblas.h>
#include <cublas_v2.h>
#include <stdlib.h>

struct emulated_blas {
    cudaStream_t stream;
};

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the function failed to launch on the GPU"
                                                    : "another status";
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    openblas_set_num_threads(1);
    *handle = calloc(1, sizeof **handle);
    return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct {
    cublasOperation_t op_a, op_b;
    int m, n, k, lda, ldb, ldc;
    float alpha, beta;
    const float *a, *b;
    float *c;
    long long stride_a, stride_b, stride_c;
    int count;
} product;

static void multiply(void *self)
{
    const product *p = self;
    for (int i = 0; i < p->count; i++)
        cblas_sgemm(CblasColMajor, p->op_a == CUBLAS_OP_T ? CblasTrans : CblasNoTrans,
                    p->op_b == CUBLAS_OP_T ? CblasTrans : CblasNoTrans, p->m, p->n, p->k, p->alpha,
                    p->a + i * p->stride_a, p->lda, p->b + i * p->stride_b, p->ldb, p->beta,
                    p->c + i * p->stride_c, p->ldc);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         long long stride_a, const float *b, int ldb,
                                         long long stride_b, const float *beta, float *c, int ldc,
                                         long long stride_c, int count)
{
    if (lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    emulator_check_pointers((const void *[]){a, b, c}, 3 * sizeof(void *));
    static const char kernels[2][5]; /* cuBLAS too has different ones for different shapes */
    emulator_load_kernel(&kernels[op_a == CUBLAS_OP_T][m % 5]);
    product p = {op_a,  op_b, m, n, k,        lda,      ldb,      ldc,  *alpha,
                 *beta, a,    b, c, stride_a, stride_b, stride_c, count};
    return emulator_queue(handle->stream, multiply, &p, sizeof p) == cudaSuccess
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                              int m, int n, int k, const float *alpha, const float *a, int lda,
                              const float *b, int ldb, const float *beta, float *c, int ldc)
{
    return cublasSgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                     c, ldc, 0, 1);
}
