/* The benchmark of gpu-check: each kernel's speed on GPU 0, beside a copy and a plain read. */
#pragma once

#include "base/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Prints a Markdown table. `torch_ms` is 0 if torch.topk was not timed. */
void print_speeds(size_t count, double torch_ms);

/* Reads both vectors, whose count is a multiple of 4096, and does next to nothing else. */
void read_plainly(hs_device *, hs_difference, float *sink);

#ifdef __cplusplus
}
#endif
