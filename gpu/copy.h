/* A GPU's bridge to the host: events between streams, and copies to and from pinned pages. */
#pragma once

#include "base/device.h"

extern const hs_copy_engine hs_gpu_copy_engine;
