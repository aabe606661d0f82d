#include "runtime/collectives/protocol.h"

#include "base/text.h"

const hs_operation hs_operations[HS_OPERATIONS] = {
    [HEARSAY_ALLREDUCE] = {"all-reduce", .reduces = true},
    [HEARSAY_REDUCE] = {"reduce", .reduces = true, .has_root = true},
    [HEARSAY_BROADCAST] = {"broadcast", .has_root = true},
    [HEARSAY_NEIGHBOUR_MEAN] = {"neighbour mean"},
    [HEARSAY_BARRIER] = {"barrier"},
    [HEARSAY_REDUCE_SCATTER] = {"reduce-scatter", .reduces = true, .has_result = true},
    [HEARSAY_ALLGATHER] = {"all-gather", .has_result = true, .counts_differ = true,
                           .gathers_all = true},
    [HEARSAY_GATHER] = {"gather", .has_root = true, .has_result = true, .counts_differ = true},
    [HEARSAY_SCATTER] = {"scatter", .has_root = true, .has_result = true, .counts_differ = true},
    [HEARSAY_ALLTOALL] = {"all-to-all", .has_result = true, .counts_differ = true},
    [HEARSAY_SEND] = {"send", .has_root = true, .counts_differ = true},
    [HEARSAY_RECEIVE] = {"receive", .has_root = true, .has_result = true, .counts_differ = true},
    [HEARSAY_SPARSE_ALLREDUCE] = {"sparse all-reduce", .reduces = true, .has_result = true,
                                  .counts_differ = true, .gathers_all = true},
};

hs_protocol_title hs_protocol_title_of(const hs_protocol_request *j)
{
    hs_protocol_title title;
    hs_format(title.text, sizeof title.text, "the %s '%.*s'", hs_operations[j->operation].name,
              (int)j->name_bytes, hs_protocol_name(j));
    return title;
}

const hs_protocol_request *hs_protocol_read_request(hs_control_record record, int ranks)
{
    const hs_protocol_request *j = record.text;
    if (record.bytes < sizeof *j || record.bytes != hs_protocol_request_bytes(j))
        return NULL;
    uint32_t members = j->member_count ? j->member_count : (uint32_t)ranks;
    bool is_sound = j->operation < HS_OPERATIONS && j->type <= HEARSAY_INT64 &&
                    j->reduction <= HEARSAY_MAX && j->root < members &&
                    j->name_bytes <= HS_LONGEST_NAME;
    const int *listed = hs_protocol_ranks(j);
    for (uint32_t i = 0; i < j->member_count; i++)
        is_sound &= listed[i] < ranks && listed[i] > (i ? listed[i - 1] : -1);
    return is_sound ? j : NULL;
}
