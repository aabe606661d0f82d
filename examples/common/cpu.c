/* The backend on the CPU, with OpenBLAS. */
#include "backend.h"
#include "program.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        perror(PROGRAM);
    return memory;
}

static bool copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return true;
}

static enum CBLAS_TRANSPOSE form(bool is_transposed)
{
    return is_transposed ? CblasTrans : CblasNoTrans;
}

static void multiply(float *c, factor a, factor b, float beta, int m, int n, int k)
{
    cblas_sgemm(CblasRowMajor, form(a.transposed), form(b.transposed), m, n, k, 1, a.entries,
                a.transposed ? m : k, b.entries, b.transposed ? k : n, beta, c, n);
}

static void multiply_each(stack c, stack a, stack b, int count, int m, int n, int k)
{
    for (int i = 0; i < count; i++)
        cblas_sgemm(CblasRowMajor, form(a.transposed), form(b.transposed), m, n, k, 1,
                    a.first + i * a.stride, a.pitch, b.first + i * b.stride, b.pitch, 0,
                    c.first + i * c.stride, c.pitch);
}

static void close_cpu(void)
{
}

const backend *open_cpu(int threads)
{
    static const backend cpu = {allocate,        free,     copy, multiply, multiply_each,
                                &cpu_operations, close_cpu};
    openblas_set_num_threads(threads);
#ifdef __SSE__
    /* A dead unit's momentum decays to subnormals, which are very slow on some processors. */
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    return &cpu;
}
