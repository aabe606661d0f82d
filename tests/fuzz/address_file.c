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
    PROMISE(0 < card.port && card.port < 65536);
    PROMISE(0 < card.address_count && card.address_count <= HS_MAX_ADDRESSES);
    unlink("card");
    PROMISE(hs_address_file_write("card", &card) == HEARSAY_OK &&
            hs_address_file_read("card", &again));
    PROMISE(strcmp(card.token, again.token) == 0 && card.port == again.port);
    PROMISE(card.address_count == again.address_count);
    for (int i = 0; i < card.address_count; i++)
        PROMISE(strcmp(card.addresses[i].text, again.addresses[i].text) == 0);
    fuzz_accepted++;
}
