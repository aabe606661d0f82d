/* The GPU's hs_copy_engine (base/device.h): ordering against the program's stream, events, and
 * asynchronous copies to and from pinned host memory. */
#pragma once

#include "base/device.h"

extern const hs_copy_engine hs_gpu_copy_engine;
