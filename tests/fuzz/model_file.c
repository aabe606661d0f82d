/* Fuzzes checkpoint.init_from, for a small model that has each kind of tensor.
 *
 * The input is a byte, a line of header and then the data; this code adds the header's length. If
 * the first byte is 'r', the rest is the file as it is.
 */
#include "tests/fuzz/fuzz.h"

#include "runtime/checkpoint/init_from.h"

#include <math.h>

static void write_model(fuzz_input in)
{
    if (fuzz_byte(&in) == 'r') {
        fuzz_write_file("model", in);
        return;
    }
    fuzz_input header = fuzz_until(&in, "\n");
    uint64_t length = header.left;
    uint8_t *file = malloc(sizeof length + length + in.left);
    FUZZ_ASSERT(file);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header.at, length);
    memcpy(file + sizeof length + length, in.at, in.left);
    fuzz_write_file("model", (fuzz_input){file, sizeof length + length + in.left});
    free(file);
}

void fuzz_model_file(const uint8_t *data, size_t size)
{
    write_model((fuzz_input){data, size});
    float w[2] = {NAN, NAN}, master = NAN;
    uint16_t half = 0;
    double frozen = 0;
    int8_t steps = 0;
    const hearsay_tensor tensors[] = {
        {"m.w", w, NULL, 2, .shape = {2, 1}},
        {"head", .tied_to = "m.w"},
        {"m.LayerNorm.weight", &half, NULL, 1, HEARSAY_FLOAT16, .master = &master},
        {"m.base_layer.c", &frozen, NULL, 1, HEARSAY_FLOAT64, HEARSAY_CONSTANT},
        {"m.n", &steps, NULL, 1, HEARSAY_INT8, HEARSAY_BUFFER, .flags = HEARSAY_SCALAR}};
    hs_model model = {0};
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        FUZZ_ASSERT(hs_model_add(&model, &tensors[i]) == HEARSAY_OK);
    FUZZ_ASSERT(hs_model_lay_out(&model, 1, (hs_model_needs){HS_IN_PIECES, HS_UNUSED}) ==
                HEARSAY_OK);
    hearsay_status status = hs_init_from(&model, "model", NULL, &(hs_logger){HS_QUIET});
    FUZZ_ASSERT(status != HEARSAY_ERROR_SYSTEM);
    if (fuzz_succeeded(status)) {
        /* Either the file gives every parameter a finite value, or it is a frozen base. */
        FUZZ_ASSERT(isfinite(w[0]) == isfinite(master) && isfinite(w[1]) == isfinite(master));
        fuzz_accepted++;
    }
    hs_model_free(&model);
}
