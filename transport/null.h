/* The transport of a job of one rank, which needs no network. Nothing is sent, and a posted receive
 * never completes. */
#pragma once

#include "transport/transport.h"

extern hs_transport hs_null_transport;
