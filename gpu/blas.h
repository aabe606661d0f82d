/* Matrix products on cuBLAS, which is loaded with dlopen on first use and never unloaded. */
#pragma once

/* The functions with the types of cuBLAS's ABI, so that building needs no header. Initialise by
 * zeroing. */
typedef struct {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, void *stream);
    int (*sgemm)(void *handle, int op_a, int op_b, int m, int n, int k, const float *alpha,
                 const float *a, int lda, const float *b, int ldb, const float *beta, float *c,
                 int ldc);
    const char *(*describe)(int status);
    void *handle; /* or NULL */
} hs_blas;
