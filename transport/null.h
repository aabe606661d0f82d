/* The transport of a job of one: receives wait for ever, and nothing is sent. */
#pragma once

#include "transport/transport.h"

extern hs_transport hs_null_transport;
