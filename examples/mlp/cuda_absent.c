/* What a build without cuBLAS has in place of the CUDA backend. */
#include "backend.h"

#include <stdio.h>

const backend *open_cuda(int gpu, void **stream)
{
    fputs("hearsay-mlp: train.device is cuda, but this program was built without cuBLAS\n", stderr);
    return NULL;
}
