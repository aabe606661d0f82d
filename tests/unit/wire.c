/* What protects a rank from the bytes that it is sent. */
#include "algorithms/compressor.h"
#include "base/random.h"
#include "base/siphash.h"
#include "cpu/cpu.h"
#include "transport/gates.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Test(wire, siphash_gives_the_papers_example)
{
    const uint64_t key[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
    const uint8_t message[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
    cr_expect_eq(hs_siphash(key, message, sizeof message), 0xa129ca6149be45e5);
}

Test(wire, a_damaged_message_is_refused_or_decodes_within_the_vector)
{
    enum { COUNT = HS_BLOCK + 100 };
    static float x[COUNT], zero[COUNT], out[2 * HS_BLOCK];
    static uint64_t message[64], damaged[64], scratch[1 << 14];
    size_t parts[] = {COUNT};
    hs_compressor c = {HS_TOPK, 8.0 / COUNT, parts, 1, hs_cpu_plain(), scratch};
    cr_assert(hs_scratch_bytes(&c) <= sizeof scratch && hs_message_bytes(&c) <= sizeof message);
    for (size_t i = 0; i < 4; i++)
        x[5 * i] = x[COUNT - 1 - 5 * i] = 1;
    hs_compress(&c, x, zero, message);
    cr_assert(hs_message_is_sound(&c, message));

    int refused = 0;
    for (size_t bit = 0; bit < 8 * hs_message_bytes(&c); bit++) {
        memcpy(damaged, message, sizeof damaged);
        damaged[bit / 64] ^= UINT64_C(1) << bit % 64;
        if (hs_message_is_sound(&c, damaged))
            hs_add_decoded(&c, out, 1, damaged);
        else
            refused++;
    }
    cr_expect_gt(refused, 2 * 64);
    cr_expect_arr_eq(out + COUNT, zero, sizeof out - sizeof x);
}

Test(wire, a_gate_is_never_waited_for_and_names_its_holder)
{
    hs_gates *first, *second;
    uint64_t job = hs_random((uint64_t)getpid(), 0);
    cr_assert(hs_gates_open(&first, job, 1, 3) == HEARSAY_OK);
    cr_assert(hs_gates_open(&second, job, 2, 3) == HEARSAY_OK);
    cr_expect(hs_gate_enter(second, 0));
    cr_expect(!hs_gate_enter(first, 0) && hs_gate_enter(first, 1));
    hs_gate_leave(first, 1);
    usleep(20000);
    cr_expect(hs_gate_hogger(first, 0.01) == 2 && hs_gate_hogger(first, 100) == -1);
    hs_gate_leave(second, 0);
    cr_expect(hs_gate_hogger(first, 0) == -1 && hs_gate_enter(first, 0));
    hs_gates_close(first);
    hs_gates_close(second);
}
