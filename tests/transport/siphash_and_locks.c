/* Unit tests of two things that protect a rank from its peers: SipHash, which authenticates
 * messages, and the try-locks in front of the shm provider's spin locks. */
#include "base/random.h"
#include "base/siphash.h"
#include "tests/support/suite.h"
#include "transport/shm/locks.h"

#include <unistd.h>

SUITE(siphash_and_locks, QUICK);

Test(siphash_and_locks, siphash_gives_the_papers_example)
{
    const uint64_t key[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
    const uint8_t message[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
    cr_expect_eq(hs_siphash(key, message, sizeof message), 0xa129ca6149be45e5);
}

Test(siphash_and_locks, an_shm_lock_never_blocks_and_names_its_holder)
{
    hs_shm_locks first, second;
    uint64_t job = hs_random((uint64_t)getpid(), 0);
    cr_assert(hs_shm_locks_open(&first, job, 1, 3) == HEARSAY_OK);
    cr_assert(hs_shm_locks_open(&second, job, 2, 3) == HEARSAY_OK);
    cr_expect(hs_shm_locks_try(&second, 0));
    cr_expect(!hs_shm_locks_try(&first, 0) && hs_shm_locks_try(&first, 1));
    hs_shm_locks_release(&first, 1);
    usleep(20000);
    cr_expect(hs_shm_locks_stuck_holder(&first, 0.01) == 2 &&
              hs_shm_locks_stuck_holder(&first, 100) == -1);
    hs_shm_locks_release(&second, 0);
    cr_expect(hs_shm_locks_stuck_holder(&first, 0) == -1 && hs_shm_locks_try(&first, 0));
    hs_shm_segment_close(&first.segment);
    hs_shm_segment_close(&second.segment);
}
