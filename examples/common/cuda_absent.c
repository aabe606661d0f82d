/* Replaces the CUDA backend in a build without cuBLAS: opening it fails with a message. */
#include "backend.h"
#include "program.h"

const backend *open_cuda(int gpu, void **stream)
{
    say("train.device is cuda, but this program was built without cuBLAS");
    return NULL;
}
