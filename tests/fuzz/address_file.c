/* Fuzzes the reader of rank 0's address file. The input is the file. An accepted file must survive
 * being written and read again. Nothing connects to the addresses in it. */
#include "tests/fuzz/fuzz.h"

#include "transport/bootstrap/address_file.h"

#include <unistd.h>

void fuzz_address_file(const uint8_t *data, size_t size)
{
    fuzz_write_file("addresses", (fuzz_input){data, size});
    hs_address_file file, again;
    if (!hs_address_file_read("addresses", &file))
        return;
    FUZZ_ASSERT(0 < file.port && file.port < 65536);
    FUZZ_ASSERT(0 < file.address_count && file.address_count <= HS_MAX_ADDRESSES);
    unlink("addresses");
    FUZZ_ASSERT(hs_address_file_write("addresses", &file) == HEARSAY_OK &&
                hs_address_file_read("addresses", &again));
    FUZZ_ASSERT(strcmp(file.token, again.token) == 0 && file.port == again.port);
    FUZZ_ASSERT(file.address_count == again.address_count);
    for (int i = 0; i < file.address_count; i++)
        FUZZ_ASSERT(strcmp(file.addresses[i].text, again.addresses[i].text) == 0);
    fuzz_accepted++;
}
