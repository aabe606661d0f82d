/* Times one CPU kernel on the vectors in two files of float32, and prints its milliseconds.
 * tests/bench/kernels.py drives it:
 *
 *     bench-kernels X BASE OUT     then a kernel's name on each line of standard input
 *
 * `topk` also writes its indices to OUT, as int64.
 */
#include "base/clock.h"
#include "base/memory.h"
#include "cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *need(void *memory)
{
    if (!memory) {
        perror("bench-kernels");
        exit(1);
    }
    return memory;
}

static float *read_vector(const char *path, size_t *count)
{
    FILE *file = need(fopen(path, "rb"));
    fseek(file, 0, SEEK_END);
    *count = (size_t)ftell(file) / sizeof(float);
    fseek(file, 0, SEEK_SET);
    float *vector = need(hs_allocate(*count, sizeof *vector, path));
    *count = fread(vector, sizeof *vector, *count, file);
    fclose(file);
    return vector;
}

/* With the widest loads that the kernels use. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static uint32_t
read_plainly(hs_difference v)
{
    uint32_t all = 0;
    for (size_t i = 0; i < v.count; i++)
        all |= hs_bits(v.x[i]) ^ hs_bits(v.base[i]);
    return all;
}

static void write_indices(const char *path, hs_sparse top, size_t count)
{
    FILE *file = need(fopen(path, "wb"));
    for (size_t block = 0; block < hs_blocks(count); block++)
        for (size_t i = top.starts[block]; i < top.starts[block + 1]; i++)
            fwrite(&(int64_t){(int64_t)(block * HS_BLOCK + top.offsets[i])}, 8, 1, file);
    fclose(file);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    size_t count;
    float *x = read_vector(argv[1], &count), *base = read_vector(argv[2], &count);
    size_t k = count / 100;
    hs_device *cpu = hs_cpu_fastest();
    float *out = need(hs_allocate(count, sizeof *out, "the output"));
    void *scratch = need(hs_allocate(cpu->topk_scratch(count, k), 1, "scratch"));
    hs_sparse top = {need(hs_allocate(hs_blocks(count) + 1, 8, "starts")),
                     need(hs_allocate(k, 4, "values")), need(hs_allocate(k, 2, "offsets"))};
    void *blocks =
        need(hs_allocate(hs_quant_blocks(count), hs_quant_block_bytes(HS_AS_INT8), "blocks"));
    hs_difference v = {x, base, count};

    for (char name[32]; scanf("%31s", name) == 1;) {
        double began = hs_now();
        if (strcmp(name, "topk") == 0)
            cpu->topk(cpu, v, k, top, scratch);
        else if (strcmp(name, "topk_plain") == 0)
            cpu->topk(hs_cpu_scalar(), v, k, top, scratch);
        else if (strcmp(name, "read") == 0)
            *(volatile float *)out = (float)read_plainly(v);
        else if (strcmp(name, "int8") == 0)
            cpu->encode(cpu, (hs_encoding){HS_AS_INT8, blocks, v, out});
        else if (strcmp(name, "sign") == 0)
            cpu->sign(cpu, v, (hs_signs){out, (uint32_t *)out + 1}, scratch);
        else if (strcmp(name, "scatter") == 0)
            cpu->add_sparse(cpu, out, count, 0.5F, top);
        else if (strcmp(name, "mix") == 0)
            cpu->mix(cpu, &(hearsay_mix){out, 1, out, 0.5F, x, NULL}, 1, count);
        else
            memcpy(out, x, count * sizeof *x);
        double milliseconds = (hs_now() - began) * 1e3;
        if (strcmp(name, "topk") == 0)
            write_indices(argv[3], top, count);
        printf("%.3f\n", milliseconds);
        fflush(stdout);
    }
    void *all[] = {x, base, out, blocks, scratch, top.starts, top.values, top.offsets};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        free(all[i]);
    return 0;
}
