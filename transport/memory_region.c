#include "base/memory.h"
#include "transport/transport.h"

#include <unistd.h>

hearsay_status hs_region_open(hs_region *region, hs_transport *transport, size_t bytes)
{
    bytes = hs_round_up(hs_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
    *region = (hs_region){hs_map_pages(bytes, "transfer buffers"), bytes, NULL};
    hearsay_status status = region->base ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    if (status == HEARSAY_OK && transport->enrol)
        status = transport->enrol(transport, region);
    if (status != HEARSAY_OK)
        hs_region_close(region, transport);
    return status;
}

void hs_region_close(hs_region *region, hs_transport *transport)
{
    if (region->registration)
        transport->withdraw(transport, region);
    hs_unmap_pages(region->base, region->bytes);
    *region = (hs_region){0};
}
