/* What a build without cuBLAS has in place of the CUDA backend. */
#include "backend.h"
#include "program.h"

const backend *open_cuda(int gpu, void **stream)
{
    say("train.device is cuda, but this program was built without cuBLAS");
    return NULL;
}
