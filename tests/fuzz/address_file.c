/* Rank 0's card. Nobody calls the addresses on it. */
#include "tests/fuzz/fuzz.h"

#include "transport/bootstrap/address_file.h"

#include <unistd.h>

void fuzz_address_file(const uint8_t *data, size_t size)
{
    fuzz_write_file("card", (fuzz_input){data, size});
    hs_address_file card, again;
    if (!hs_address_file_read("card", &card))
        return;
    FUZZ_ASSERT(0 < card.port && card.port < 65536);
    FUZZ_ASSERT(0 < card.address_count && card.address_count <= HS_MAX_ADDRESSES);
    unlink("card");
    FUZZ_ASSERT(hs_address_file_write("card", &card) == HEARSAY_OK &&
                hs_address_file_read("card", &again));
    FUZZ_ASSERT(strcmp(card.token, again.token) == 0 && card.port == again.port);
    FUZZ_ASSERT(card.address_count == again.address_count);
    for (int i = 0; i < card.address_count; i++)
        FUZZ_ASSERT(strcmp(card.addresses[i].text, again.addresses[i].text) == 0);
    fuzz_accepted++;
}
