/* Tests the low-rank kernels on every device against plain loops: products with a thin factor,
 * Gram-Schmidt and outer products. */
#include "tests/devices/parity/support.h"

#include <math.h>

SUITE(kernels_lowrank, SLOW);

/* Rows, columns and rank: either side of a quad, a block of threads, a tile and a stretch. */
static const size_t SHAPES[][3] = {{1, 1, 1},    {3, 2, 2},    {63, 5, 3},    {64, 255, 1},
                                   {257, 33, 5}, {3, 2049, 2}, {130, 1025, 4}};

static kernel_buffer output_of(hs_device *device, const float *contents, size_t count)
{
    return kernel_output(device, contents, count * sizeof(float), count % 4 * sizeof(float));
}

static float *fetch(kernel_buffer b)
{
    float *copy = kernel_host_memory(b.bytes, 1);
    CHECK(b.device->copy(b.device, copy, b.data, b.bytes) == HEARSAY_OK);
    kernel_release(b, "the result");
    return copy;
}

static void check_product(hs_device *device, const size_t shape[3], bool transposed)
{
    size_t rows = shape[0], columns = shape[1], rank = shape[2];
    size_t length = transposed ? columns : rows, depth = transposed ? rows : columns;
    kernel_case("%zu by %zu at rank %zu, transposed: %d", rows, columns, rank, transposed);
    float *m = kernel_random_floats(1, rows * columns), *in = kernel_random_floats(2, depth * rank);
    kernel_buffer d_m = output_of(device, m, rows * columns);
    kernel_buffer d_in = output_of(device, in, depth * rank);
    kernel_buffer d_out = output_of(device, NULL, length * rank);
    device->multiply(device, (hs_factor){d_out.data, length, rank},
                     (hs_matrix){d_m.data, rows, columns}, transposed,
                     (hs_factor){d_in.data, depth, rank});
    float *out = fetch(d_out);
    for (size_t k = 0; k < rank; k++) {
        for (size_t i = 0; i < length; i++) {
            double sum = 0, size = 0;
            for (size_t j = 0; j < depth; j++) {
                double term =
                    (double)m[transposed ? j * columns + i : i * columns + j] * in[k * depth + j];
                sum += term;
                size += fabs(term);
            }
            CHECK(fabs(out[k * length + i] - sum) <= 1e-5 * size);
        }
    }
    kernel_expect_bytes(d_m, m, "the matrix");
    kernel_expect_bytes(d_in, in, "the factor");
    free(m);
    free(in);
    free(out);
}

KERNEL_TEST(kernels_lowrank, products_match_float64_within_rounding)
{
    hearsay_status status = device->open_blas(device);
#ifdef WITHOUT_CRITERION
    if (status < 0)
        kernel_skip(hearsay_last_error());
#endif
    CHECK(status == HEARSAY_OK);
    for (size_t n = 0; n < HS_COUNT(SHAPES); n++) {
        check_product(device, SHAPES[n], false);
        check_product(device, SHAPES[n], true);
    }
}

KERNEL_TEST(kernels_lowrank, an_outer_product_adds_its_terms_in_order)
{
    for (size_t n = 0; n < 2 * HS_COUNT(SHAPES); n++) {
        size_t rows = SHAPES[n / 2][0], columns = SHAPES[n / 2][1], rank = SHAPES[n / 2][2];
        size_t count = rows * columns;
        bool has_base = n % 2;
        kernel_case("%zu by %zu at rank %zu, with a base: %d", rows, columns, rank, has_base);
        float *p = kernel_random_floats(1, rows * rank);
        float *q = kernel_special_floats(2, columns * rank), *sum = kernel_random_floats(3, count);
        kernel_buffer d_p = kernel_input(device, p, rows * rank * sizeof(float), 4);
        kernel_buffer d_q = kernel_input(device, q, columns * rank * sizeof(float), 8);
        kernel_buffer d_base = kernel_input(device, sum, count * sizeof(float), 0);
        kernel_buffer d_out = output_of(device, NULL, count);
        device->add_outer(device, d_out.data, has_base ? d_base.data : NULL, -0.3F,
                          (hs_factor){d_p.data, rows, rank}, (hs_factor){d_q.data, columns, rank});
        kernel_expect_bytes(d_base, sum, "the base");
        for (size_t i = 0; i < count; i++) {
            for (size_t k = 0; k < rank; k++) {
                float term = -0.3F * p[k * rows + i / columns] * q[k * columns + i % columns];
                sum[i] = has_base || k > 0 ? sum[i] + term : term;
            }
        }
        kernel_expect_floats(d_out, sum, "the sum");
        kernel_expect_bytes(d_p, p, "P");
        kernel_expect_bytes(d_q, q, "Q");
        free(p);
        free(q);
        free(sum);
    }
}

/* ---- Gram-Schmidt ---- */

enum { RANK = 3 };
typedef enum { GENERAL, ZERO, REPEATED, NEARLY_REPEATED, HUGE_VALUES, TINY, SPECIAL, KINDS } kind;

static float *columns_of(kind k, size_t length)
{
    float *f = (k == SPECIAL ? kernel_special_floats : kernel_random_floats)(k, RANK * length);
    for (size_t i = 0; k != SPECIAL && i < RANK * length; i++) {
        float noise = hs_random_signed(k, i), first = hs_random_signed(k, i % length);
        f[i] = (float[]){f[i], 0, first, first + 1e-4F * noise, 1e37F * noise, 1e-42F * noise}[k];
    }
    return f;
}

static double dot(const float *a, const float *b, size_t length)
{
    double sum = 0;
    for (size_t i = 0; i < length; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Requires an orthonormal basis and, if `spans`, that given column j lies in the span of the
 * basis's columns 0 to j. */
static void check_basis(const float *basis, const float *given, size_t length, bool spans)
{
    for (size_t j = 0; j < RANK; j++) {
        const float *column = given + j * length;
        double square = 0;
        for (size_t k = 0; k <= j; k++) {
            CHECK(fabs(dot(basis + j * length, basis + k * length, length) - (j == k)) < 1e-6);
            square += pow(dot(column, basis + k * length, length), 2);
        }
        CHECK(!spans || square >= (1 - 1e-6) * dot(column, column, length));
    }
}

KERNEL_TEST(kernels_lowrank, any_columns_become_orthonormal_with_the_scalar_kernels_bits)
{
    const size_t lengths[KINDS] = {257, RANK, 255, 1000, 33, 256, 513};
    kernel_buffer buffers[KINDS];
    hs_factor table[KINDS], plain[KINDS];
    for (kind k = 0; k < KINDS; k++) {
        plain[k] = (hs_factor){columns_of(k, lengths[k]), lengths[k], RANK};
        buffers[k] = output_of(device, plain[k].entries, RANK * lengths[k]);
        table[k] = (hs_factor){buffers[k].data, lengths[k], RANK};
    }
    kernel_buffer d_table = kernel_input(device, table, sizeof table, 0);
    device->orthonormalise(device, d_table.data, KINDS, 7);
    hs_cpu_scalar()->orthonormalise(hs_cpu_scalar(), plain, KINDS, 7);
    kernel_expect_bytes(d_table, table, "the table");
    for (kind k = 0; k < KINDS; k++) {
        kernel_case("kind %d", k);
        float *given = columns_of(k, lengths[k]);
        kernel_expect_bytes(buffers[k], plain[k].entries, "the basis");
        check_basis(plain[k].entries, given, lengths[k], k < TINY);
        free(given);
        free(plain[k].entries);
    }
}
