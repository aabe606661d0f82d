/* Memory regions, declared in transport.h: whole pages that share nothing with the program's heap,
 * so that a provider can register them. */
#include "base/memory.h"
#include "transport/transport.h"

#include <unistd.h>

hearsay_status hs_memory_region_open(hs_memory_region *region, hs_transport *transport,
                                     size_t bytes)
{
    bytes = hs_round_up(hs_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
    *region = (hs_memory_region){hs_map_pages(bytes, "transfer buffers"), bytes, NULL};
    hearsay_status status = region->base ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    if (status == HEARSAY_OK && transport->register_memory)
        status = transport->register_memory(transport, region);
    if (status != HEARSAY_OK)
        hs_memory_region_close(region, transport);
    return status;
}

void hs_memory_region_close(hs_memory_region *region, hs_transport *transport)
{
    if (region->registration)
        transport->deregister_memory(transport, region);
    hs_unmap_pages(region->base, region->bytes);
    *region = (hs_memory_region){0};
}
