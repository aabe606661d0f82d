/* Fuzzes the reader of edge lists, and the weights of the resulting graph. The input is a byte for
 * the number of ranks, up to nine, and then the file. */
#include "tests/fuzz/fuzz.h"

#include "algorithms/graphs/graph.h"
#include "runtime/config/topology.h"

void fuzz_edges(const uint8_t *data, size_t size)
{
    fuzz_input in = {data, size};
    int ranks = 1 + fuzz_byte(&in) % 9;
    fuzz_write_file("edges", in);
    char *settings[] = {"algorithm.name=push_sum", "topology.file=edges"};
    hs_config config;
    hs_links links = {0};
    bool is_read = fuzz_succeeded(hs_config_load(&config, "/dev/null", 2, settings, ranks));
    for (int rank = 0; is_read && rank < ranks; rank++) {
        FUZZ_ASSERT(hs_links_reserve(&links, hs_graph_max_degree_of(&config.graph, rank)) ==
                    HEARSAY_OK);
        hs_links_fill(&links, &config.graph, rank, 0);
        FUZZ_ASSERT(links.row_sum > 0 &&
                    (ranks == 1 || (links.degree > 0 && links.receiver_count > 0)));
    }
    fuzz_accepted += is_read;
    hs_links_free(&links);
    hs_config_free(&config);
}
