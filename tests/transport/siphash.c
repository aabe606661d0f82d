/* A unit test of SipHash, which authenticates messages. */
#include "base/siphash.h"
#include "tests/support/suite.h"

SUITE(siphash, QUICK);

Test(siphash, gives_the_papers_example)
{
    const uint64_t key[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
    const uint8_t message[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
    cr_expect_eq(hs_siphash(key, message, sizeof message), 0xa129ca6149be45e5);
}
