/* Puts a test's ranks on libfabric's stand-in (stand_in/stand_in.h), and on a made-up host that has
 * the imitated provider's adapters.
 *
 * The host has the NUMA nodes 0 and 1 in one socket, and 2 and 8 in the other. Its cores are
 * numbered from 0 to 7, two to a node. A rank's HEARSAY_TEST_CORES has a bit for each of its cores.
 */
#pragma once

#include "tests/support/process.h"

/* Assignments for a job's environment, to be followed by the stand-in's switches. */
#define STAND_IN "LD_LIBRARY_PATH=" BUILD_DIR "/stand-in HEARSAY_TEST_FABRIC="

#define ALL_SWITCHES                                                                               \
    "mr_local,mr_endpoint,mr_basic,context,small_messages,few_receives,busy,reorder"

/* Each switch with those that it needs in order to matter. */
extern const char *const EACH_SWITCH[8];

/* The providers that the stand-in imitates, as transport.provider takes them. */
extern const char *const IMITATED[4];

/* Adapters are numbered from 0, and named like mlx5_0, cxi0, rdmap0s0 or hfi1_0. Their network
 * interfaces are named like ib0, or on cxi like hsn0. */
typedef struct {
    int node;
    int gigabits; /* 0 for 200 */
    bool is_down;
    int subnet;  /* which verbs shows in the fabric's name */
    int network; /* which nothing shows: adapters reach each other only within one */
} fake_adapter;

/* Makes a host in the working directory, and returns the assignments for a job's environment.
 * Switches may be appended to them, each after a comma. */
const char *fake_host(const char *provider, const fake_adapter *, size_t count);

/* A host with two adapters. */
const char *plain_fake_host(const char *provider);

/* Writes a file under the latest host's /sys. */
void put_in_sys(const char *folder, const char *name, const char *text);

/* The domains that a rank has opened on the latest host, each followed by a space. */
const char *domains_opened_by(int rank);
