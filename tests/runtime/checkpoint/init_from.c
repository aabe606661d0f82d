/* Tests checkpoint.init_from on small files that are laid out as published models are, and on the
 * files that people have in their place. */
#include "base/floats.h"
#include "runtime/checkpoint/safetensors.h"
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>

SUITE(init_from, QUICK, .init = enter_scratch);

#define SETTINGS "algorithm.name=diloco algorithm.period=2 checkpoint.init_from=model "

enum { MOST = 8, ROOM = 6 }; /* tensors, and elements in each */

/* Its elements are first, first + 1, and so on. */
typedef struct {
    hs_tensor_entry entry;
    double first;
} stored;

static void put(void *to, hearsay_type type, double value)
{
    const void *forms[] = {
        [HEARSAY_FLOAT32] = &(float){(float)value},
        [HEARSAY_FLOAT16] = &(uint16_t){hs_narrow((float)value, HEARSAY_FLOAT16)},
        [HEARSAY_BFLOAT16] = &(uint16_t){hs_narrow((float)value, HEARSAY_BFLOAT16)},
        [HEARSAY_FLOAT64] = &value,
        [HEARSAY_INT64] = &(int64_t){isfinite(value) ? (int64_t)value : 0}};
    memcpy(to, forms[type], hs_element_bytes(type));
}

/* The list ends with an entry that has no name. */
static void write_model(const stored *tensors)
{
    hs_tensor_entry entries[MOST];
    size_t n = 0;
    for (; tensors[n].entry.name; n++)
        entries[n] = tensors[n].entry;
    size_t bytes = hs_safetensors_assign_offsets(entries, n);
    char *data = malloc(bytes + 1);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < entries[i].count; j++)
            put(data + entries[i].offset + j * hs_element_bytes(entries[i].type), entries[i].type,
                tensors[i].first + (double)j);
    hs_text header = {0};
    hs_safetensors_begin_header(&header, "pt");
    hs_safetensors_end_header(&header, entries, n);
    cr_assert(hs_safetensors_write(AT_FDCWD, "model", &header, data, bytes));
    hs_text_free(&header);
    free(data);
}

#define FILE_HAS(...) write_model((const stored[]){__VA_ARGS__, {{NULL}}})
#define VECTOR(name, first)                                                                        \
    {                                                                                              \
        {name, HEARSAY_FLOAT32, 2}, first                                                          \
    }

/* Each tensor's memory is its row of `values`, which starts as -1 everywhere. */
typedef struct {
    hearsay_tensor tensors[MOST];
    int steps;
    hearsay_status status;
    float values[MOST][ROOM]; /* of the last rank, after the start */
    const char *said;         /* the error, or else the log */
} program;

static void start_program(hearsay_session *h, void *self)
{
    program *p = self;
    float values[MOST][ROOM];
    for (size_t i = 0; i < (size_t)MOST * ROOM; i++)
        values[i / ROOM][i % ROOM] = -1;
    for (size_t i = 0; p->tensors[i].name; i++) {
        hearsay_tensor t = p->tensors[i];
        t.data = t.tied_to ? NULL : values[i];
        t.count = t.tied_to || t.count ? t.count : 2;
        ok(hearsay_add_tensor(h, &t));
    }
    p->status = hearsay_start(h);
    p->said = format("%s", hearsay_last_error());
    if (hearsay_rank(h) == hearsay_size(h) - 1)
        memcpy(p->values, values, sizeof values);
    for (int i = 0; i < p->steps; i++)
        ok(hearsay_after_update(h, 0.1));
    close_session(h);
}

static program started(const char *settings, program p)
{
    const char *log = simulate_logged(format(SETTINGS "%s", settings), 2, start_program, &p);
    cr_assert_eq(p.status, HEARSAY_OK, "%s", p.said);
    p.said = log;
    return p;
}

static program expect_refusal(const char *settings, program p, const char *words)
{
    simulate(format(SETTINGS "%s", settings), 1, start_program, &p);
    cr_expect_lt(p.status, 0, "%s", words);
    expect_text(p.said, words);
    return p;
}

/* ---- Names ---- */

Test(init_from, either_side_may_have_a_prefix_and_a_tie_needs_only_one_name)
{
    FILE_HAS(VECTOR("wte.weight", 10), VECTOR("h.0.attn.bias", 20), VECTOR("h.0.ln.weight", 30));
    program p = started("", (program){{{"lm_head.weight"},
                                       {"transformer.h.0.ln.weight"},
                                       {"transformer.wte.weight", .tied_to = "lm_head.weight"},
                                       {"moment", .kind = HEARSAY_STATE}}});
    cr_expect(p.values[0][1] == 11 && p.values[1][0] == 30 && p.values[3][0] == -1);
    expect_text(p.said, "the program's names have the prefix 'transformer.'");
    expect_text(p.said, "are not used: 'h.0.attn.bias'\n");

    FILE_HAS(VECTOR("bert.a.weight", 10), VECTOR("bert.LayerNorm.gamma", 20),
             VECTOR("cls.a.weight", 30));
    p = started("", (program){{{"a.weight"}, {"LayerNorm.weight"}}});
    cr_expect(p.values[0][0] == 10 && p.values[1][0] == 20);
}

Test(init_from, a_guess_at_the_names_is_refused)
{
    FILE_HAS(VECTOR("encoder.w", 10), VECTOR("decoder.w", 20));
    expect_refusal("", (program){{{"w"}}},
                   "equally well by the prefixes 'decoder.' and 'encoder.'");
    FILE_HAS(VECTOR("body.w", 10), VECTOR("aux.fc.w", 20));
    expect_refusal("", (program){{{"body.w"}, {"fc.w"}}},
                   "it lacks 'fc.w'. This program has no use for its 'aux.fc.w'");
}

Test(init_from, only_adapters_buffers_and_exceptions_may_be_missing_and_they_are_logged)
{
    FILE_HAS(VECTOR("q.weight", 10), VECTOR("norm", 20), {{"head.w", HEARSAY_FLOAT32, 5}});
    const hearsay_tensor base = {"peft.q.base_layer.weight", .kind = HEARSAY_CONSTANT};
    program p = started("", (program){{base, {"peft.norm"}, {"peft.q.lora_A.weight"}}});
    cr_expect(p.values[0][0] == 10 && p.values[1][0] == 20 && p.values[2][0] == -1);
    expect_text(p.said, "keep the program's values: 'peft.q.lora_A.weight'\n");
    p = started("", (program){{base, {"up"}, {"seen", .kind = HEARSAY_BUFFER}}});
    expect_text(p.said, "keep the program's values: 'up', 'seen'\n");

    const program classifier = {{{"norm"}, {"head.w"}, {"head.b"}}};
    p = started("checkpoint.init_except=head.w,*.b", classifier);
    cr_expect(p.values[0][0] == 20 && p.values[1][0] == -1);
    expect_text(p.said, "keep the program's values: 'head.w', 'head.b'\n");
    expect_refusal("checkpoint.init_except=head.w", classifier, "it lacks 'head.b'");
    expect_refusal("checkpoint.init_except=haed.*", classifier, "'haed.*', which is no tensor");
    expect_refusal("", (program){{{"norm"}, {"frozen", .kind = HEARSAY_CONSTANT}}},
                   "it lacks 'frozen'");
    expect_refusal("", (program){{{"lora_A"}}}, "it gives this program no tensor");
    expect_refusal("", (program){{{"a"}, {"b"}, {"c"}, {"d"}, {"e"}}}, "'b', 'c' and 2 more.");
}

/* ---- Shapes, types and values ---- */

Test(init_from, a_tensor_that_does_not_fit_is_named_and_no_tensor_changes)
{
    FILE_HAS(VECTOR("first", 10), {{"w", HEARSAY_FLOAT32, 6, {2, 3}}}, VECTOR("other", 20),
             {{"ids", HEARSAY_INT64, 2}});
    const struct {
        hearsay_tensor tensor;
        const char *words;
    } cases[] = {
        {{"w", .count = 6, .shape = {3, 2}},
         "'w' is F32 [2,3], and this program's 'w' is F32 [3,2]: one is the other's transpose"},
        {{"w", .count = 6, .shape = {6}}, "is F32 [6]: the shapes differ"},
        {{"w", .count = 5}, "is F32 [5]: the shapes differ"},
        {{"ids"}, "'ids' is I64 [2], and this program's 'ids' is F32 [2]: only floating-point"},
        {{"other", .tied_to = "first"}, "'first' and 'other' differ, and this program ties them"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        program p = expect_refusal("", (program){{{"first"}, cases[i].tensor}}, cases[i].words);
        cr_expect(p.status == HEARSAY_ERROR_MISMATCH && p.values[0][0] == -1);
    }
    cr_expect_eq(started("", (program){{{"w", .count = 6}}}).values[0][5], 5);
}

Test(init_from, a_value_that_cannot_be_trained_or_held_is_named)
{
    FILE_HAS(VECTOR("mask", -INFINITY), VECTOR("large", 65519));
    expect_refusal("", (program){{{"mask"}}}, "'mask' has -inf at index 0");
    expect_refusal("", (program){{{"large", .type = HEARSAY_FLOAT16, .kind = HEARSAY_CONSTANT}}},
                   "'large' has 65520 at index 1, which is too large");
    program p = started("", (program){{{"large"}, {"mask", .kind = HEARSAY_CONSTANT}}});
    cr_expect_eq(p.values[1][0], -INFINITY);

    FILE_HAS({{"wide", HEARSAY_FLOAT64, 2}, 1e300});
    expect_refusal("", (program){{{"wide", .kind = HEARSAY_CONSTANT}}},
                   "'wide' has 1e+300 at index 0, which is too large");
}

enum { LONG = (1 << 18) + 3 }; /* more than is read at once */

typedef struct {
    float by_column[6], master[2], wide[2], longest[LONG];
    uint16_t rounded[2], unused[2];
    double exact[2];
    int64_t counter;
} converted;

#define PLACE(field) mirror_place(&m, offsetof(converted, field), sizeof c->field, *on_gpu)

static void check_conversions(hearsay_session *h, void *self)
{
    const bool *on_gpu = self;
    mirror m = mirror_open(h, sizeof(converted), *on_gpu ? ON_OWN_STREAM : ON_HOST);
    const converted *c = (converted *)m.host;
    const hearsay_tensor tensors[] = {
        {"matrix", PLACE(by_column), NULL, 6, .shape = {2, 3}, .strides = (size_t[]){1, 2}},
        {"fine", PLACE(rounded), NULL, 2, HEARSAY_BFLOAT16, .master = PLACE(master)},
        {"coarse", PLACE(wide), NULL, 2, .kind = HEARSAY_STATISTIC},
        {"long", PLACE(longest), NULL, LONG},
        {"exact", PLACE(exact), NULL, 2, HEARSAY_FLOAT64, HEARSAY_CONSTANT},
        {"counter", PLACE(counter), NULL, 1, HEARSAY_INT64, HEARSAY_BUFFER}};
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        ok(hearsay_add_tensor(h, &tensors[i]));
    MIRRORED(&m, hearsay_start(h));
    cr_expect_arr_eq(c->by_column, ((float[]){0, 3, 1, 4, 2, 5}), sizeof c->by_column);
    cr_expect(c->master[1] == 2.001F && c->rounded[1] == hs_narrow(2, HEARSAY_BFLOAT16));
    cr_expect(c->wide[1] == 1.5F && c->longest[LONG - 1] == LONG && c->exact[0] == 0.1);
    cr_expect(c->counter == 7 && hearsay_steps_done(h) == 0);
    close_session(h);
    mirror_close(&m);
}

Test(init_from, floats_are_converted_for_any_layout_and_a_master_copy_keeps_their_precision)
{
    FILE_HAS({{"matrix", HEARSAY_BFLOAT16, 6, {2, 3}}}, VECTOR("fine", 1.001),
             {{"coarse", HEARSAY_FLOAT16, 2}, 0.5}, {{"long", HEARSAY_FLOAT64, LONG}, 1},
             {{"exact", HEARSAY_FLOAT64, 2}, 0.1},
             {{"counter", HEARSAY_INT64, 1, .is_scalar = true}, 7});
    simulate(SETTINGS, 2, check_conversions, &(bool){false});
    simulate(SETTINGS, 1, check_conversions, &(bool){true});
}

/* ---- Files ---- */

/* A rank that had not started DiLoCo's z from the file would move in the first round. */
Test(init_from, the_algorithm_starts_from_the_file_and_a_checkpoint_takes_precedence)
{
    const char *saving = "checkpoint.directory=c checkpoint.every=4";
    FILE_HAS(VECTOR("w", 10));
    started(saving, (program){{{"w"}}, .steps = 4});
    expect_success(shell("rm model"));
    program p = started(saving, (program){{{"w"}}});
    cr_expect_eq(p.values[0][1], 11);
    expect_text(p.said, "so checkpoint.init_from is not read");
}

/* Writes the header, with its length before it and eight bytes of data after it. */
static const char *with_header(const char *header)
{
    write_file("header", header);
    return format("printf '\\%o\\%o\\0\\0\\0\\0\\0\\0'; cat header; printf AAAABBBB",
                  (unsigned)strlen(header) % 256, (unsigned)strlen(header) / 256);
}

Test(init_from, any_header_that_the_format_allows_is_read)
{
    /* The first byte of this length is that of a pickle. */
    const char *header = format(
        "%-384s", "{ \"fp8\": {\"dtype\":\"F8_E4M3\",\"shape\":[4],\"data_offsets\":[4,8]},\n"
                  "\"\\u00e9\\/w\":{\"data_offsets\":[0,4],\"shape\":[1,1,1,1,1,1,1],\"dtype\":"
                  "\"F32\",\"more\":[{}]},\"none\":{\"dtype\":\"U64\",\"shape\":[0,3],"
                  "\"data_offsets\":[4,4]},\"__metadata__\":{\"config\":\"{\\\"a\\\":\\n1}\"}}");
    expect_success(shell("(%s) >model", with_header(header)));
    cr_expect_arr_eq(started("", (program){{{"é/w", .count = 1}}}).values, "AAAA", 4);
    expect_refusal("", (program){{{"fp8", .count = 4}}}, "the type F8_E4M3, which Hearsay cannot");
}

static void expect_explanation(const char *writer, const char *words)
{
    expect_success(shell("(%s) >model", writer));
    cr_expect_eq(expect_refusal("", (program){{{"w"}}}, words).status, HEARSAY_ERROR_CONFIG);
}

Test(init_from, a_file_that_is_something_else_is_explained)
{
    const char *cases[][2] = {
        {"echo '{\n  \"metadata\": {\"total_size\": 1},\n  \"weight_map\": {}}'",
         "is the index of"},
        {"echo '{\"n_layer\": 12}'", "it is JSON"},
        {"echo 'version https://git-lfs.github.com/spec/v1'", "Git LFS pointer"},
        {"printf 'PK\\3\\4\\0\\0\\10\\10\\0\\0'", "a pickle or a zip archive"},
        {"printf '\\200\\2\\212\\nl\\374\\234F\\371 j'", "a pickle or a zip archive"},
        {"echo '<!doctype html>'", "a web page"},
        {"gzip <whole", "gzip"},
        {"true", "it is empty"},
        {"head -c 5 whole", "cut short"},
        {"head -c 30 whole", "cut short: its header ends at byte"},
        {"head -c -1 whole", "cut short: its tensors take 8 bytes, and it has 7"},
        {"cat whole whole", "it is too long"},
    };
    FILE_HAS(VECTOR("w", 10));
    expect_success(shell("mv model whole"));
    expect_refusal("", (program){{{"w"}}}, "/model): it cannot be read (No such file");
    expect_refusal("checkpoint.init_from=.", (program){{{"w"}}}, "it is a folder");
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_explanation(cases[i][0], cases[i][1]);
#define ENTRY(name, offsets)                                                                       \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":" offsets "}"
    expect_explanation(with_header("{" ENTRY("w", "[0,8]") "}"), "gives 'w' no dtype, shape and");
    expect_explanation(with_header("{" ENTRY("w", "[0,4]") "," ENTRY("w", "[4,8]") "}"),
                       "duplicate object key");
    expect_explanation(with_header("{" ENTRY("v", "[0,4]") "," ENTRY("w", "[0,4]") "}"),
                       "does not begin where another ends");
}
