/* The imitated providers, after their manual pages and their source in libfabric. */
#include "tests/fabric/stand_in/stand_in.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Providers read their variables once, as they start. */
static bool is_fork_safe;

static void check_fork(void)
{
    if (!is_fork_safe)
        refuse("fork is not safe on %s without that provider's variables", imitated->name);
}

static void start_verbs(uint32_t api_version)
{
    is_fork_safe = getenv("RDMAV_FORK_SAFE");
}

static void start_cxi(uint32_t api_version)
{
    is_fork_safe = getenv("CXI_FORK_SAFE") && getenv("CXI_FORK_SAFE_HP");
}

/* efa tries to register a GPU's memory. The CUDA emulator is both the driver and the runtime. */
static void allocate_on_gpu(void)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *memory;
    if (cuda && ((int (*)(void **, size_t))dlsym(cuda, "cudaMalloc"))(&memory, 8192) == 0)
        ((int (*)(void *))dlsym(cuda, "cudaFree"))(memory);
}

static void start_efa(uint32_t api_version)
{
    is_fork_safe = getenv("FI_EFA_FORK_SAFE");
    if (getenv("RDMAV_FORK_SAFE"))
        refuse("AWS advises against RDMAV_FORK_SAFE");
    if (api_version < FI_VERSION(1, 18))
        refuse("efa does without RDMA reads below API version 1.18");
    const char *interfaces = getenv("FI_HMEM");
    if (!interfaces || strstr(interfaces, "cuda"))
        allocate_on_gpu();
}

/* As in libfabric 1.17. Later releases fall back to a key that all jobs share. */
static int open_opx_domain(void)
{
    const char *key = getenv("FI_OPX_UUID");
    size_t digits = key ? strspn(key, "0123456789abcdefABCDEF") : 0;
    return !key || (1 <= digits && digits <= 32 && !key[digits]) ? 0 : -FI_EINVAL;
}

#define MR_BASIC (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define GENERIC_TAGS UINT64_C(0xaaaaaaaaaaaaaaaa)

const provider providers[] = {
    {"verbs", "verbs;ofi_rxm", "IB-0xfe8000000000%04x", "", .address_format = FI_SOCKADDR_IN,
     .address_bytes = 16, .tag_format = GENERIC_TAGS, .mr_mode = FI_MR_LOCAL | MR_BASIC,
     .max_message = 1 << 30, .sends = 2048, .receives = 2048, .has_nic = true,
     .local = {FI_EIO, 4, "local protection error"},
     .remote = {FI_EIO, 12, "transport retry counter exceeded"}, .start = start_verbs,
     .before_fork = check_fork},

    /* cxi binds regions to endpoints, but needs no region for a send or a receive. */
    {"cxi", "cxi", "cxi", "", .address_format = FI_ADDR_CXI, .address_bytes = 4,
     .tag_format = GENERIC_TAGS >> 16, .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
     .max_message = 1 << 30, .sends = 256, .receives = 1024, .has_nic = true,
     .has_pci_address = true, .refuses_wait_objects = true, .local = {FI_ENOMEM},
     .remote = {FI_EHOSTUNREACH, 2, "UNDELIVERABLE"}, .start = start_cxi,
     .before_fork = check_fork},

    /* efa reports this remote error with the same number as a local one. */
    {"efa", "efa", "efa", "-rdm", .address_format = FI_ADDR_EFA, .address_bytes = 32,
     .tag_format = GENERIC_TAGS, .mr_mode = FI_MR_LOCAL | MR_BASIC, .max_message = SIZE_MAX,
     .sends = 4096, .receives = 8192, .has_nic = true, .has_pci_address = true,
     .refuses_wait_objects = true, .local = {FI_EINVAL, 2, "Internal queue pair error (local)"},
     .remote = {FI_EINVAL, 7, "Remote memory registration is invalid"}, .start = start_efa,
     .before_fork = check_fork},

    /* opx's fi_cq_strerror returns NULL. */
    {"opx", "opx", "OPX-100", "", .address_format = FI_ADDR_OPX, .address_bytes = 8,
     .mode = FI_CONTEXT2, .tag_format = UINT64_MAX, .max_message = 1 << 30, .sends = SIZE_MAX,
     .receives = SIZE_MAX, .aborts_in_sread = true, .local = {FI_EFAULT, 14}, .remote = {FI_ETRUNC},
     .open_domain = open_opx_domain},

    /* Only its name and its adapters, for the choice of a provider. The tests run the real psm3. */
    {"psm3", "psm3", "RoCE-10.0.%d.0/24", "", .address_bytes = 16, .max_message = 1 << 30,
     .sends = 1024, .receives = 1024},

    {NULL},
};
