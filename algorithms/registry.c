#include "algorithms/algorithm.h"

// clang-format off
#define ALGORITHMS(X) \
    X(none) X(allreduce) X(local_sgd) X(elastic) X(bmuf) X(async_bmuf) X(gossip) X(choco)
// clang-format on

#define DECLARATION(name) extern const hs_algorithm hs_##name;
#define ADDRESS(name) &hs_##name,
#define NAME(name) #name,

ALGORITHMS(DECLARATION)

const hs_algorithm *const hs_algorithms[] = {ALGORITHMS(ADDRESS) NULL};
const char *const hs_algorithm_names[] = {ALGORITHMS(NAME) NULL};
