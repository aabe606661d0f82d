#include "runtime/telemetry/gradient_dump.h"

#include "base/files.h"
#include "cpu/cpu.h"
#include "runtime/model/array_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <unistd.h>

static bool is_chosen(const hs_config *c, const hearsay_tensor *t)
{
    return hs_tensor_is_trained(t) && fnmatch(c->settings[HS_DUMP].text, t->name, 0) == 0;
}

hearsay_status hs_gradient_dump_check(const hs_config *c, const hs_model *model)
{
    bool has_match = c->dump_every == 0;
    for (size_t i = 0; i < model->count && !has_match; i++)
        has_match = is_chosen(c, &model->tensors[i]);
    if (has_match)
        return HEARSAY_OK;
    return hs_config_refuse(
        c, HS_DUMP, "no tensor that has a gradient matches that%s",
        strchr(c->settings[HS_DUMP].text, ',') ? ", which is one pattern and no list" : "");
}

/* Version 1.0 of the .npy format has a prefix of ten bytes, and then a Python dict that is padded
 * with spaces until the header is a multiple of 64 bytes long. */
static bool write_header(int file, const hearsay_tensor *t)
{
    enum { PREFIX = 10, BYTES = 256 };
    char header[BYTES + 1] = "\x93NUMPY\x01", shape[160] = "";
    for (int i = 0; i < HEARSAY_MAX_DIMENSIONS && (i == 0 || (t->shape[i] && t->count > 0)); i++)
        hs_format(shape + strlen(shape), sizeof shape - strlen(shape), "%zu, ",
                  t->shape[0] && t->count > 0 ? t->shape[i] : t->count);
    header[8] = (char)(BYTES - PREFIX);
    int length = hs_format(header + PREFIX, BYTES - PREFIX,
                           "{'descr': '%cf4', 'fortran_order': False, 'shape': (%s)}",
                           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>', shape);
    memset(header + PREFIX + length, ' ', (size_t)(BYTES - PREFIX - length));
    header[BYTES - 1] = '\n';
    return hs_write_fully(file, header, BYTES);
}

/* NumPy has no bf16, so every type becomes float32. */
static hearsay_status write_values(int file, hs_arena *arena, const hearsay_tensor *t,
                                   bool *written)
{
    enum { CHUNK = 1 << 12 };
    float stored[CHUNK], wide[CHUNK];
    hs_array gradient = hs_tensor_array(t, HS_GRAD);
    for (size_t done = 0; *written && done < t->count; done += CHUNK) {
        size_t count = hs_min(CHUNK, t->count - done);
        HS_TRY(hs_array_read(arena, &gradient, (hs_range){done, count}, stored));
        hs_cpu_widen(wide, stored, count, gradient.type);
        *written = hs_write_fully(file, wide, count * sizeof(float));
    }
    return HEARSAY_OK;
}

/* Escapes '/' and '%', so that the file stays within its folder and no two tensors share a file. */
static hs_path file_of(const char *folder, const char *name)
{
    hs_path path = hs_path_of("%s/", folder);
    for (const char *at = name; *at; at++)
        path = strchr("/%", *at) ? hs_path_of("%s%%%02X", path.text, *at)
                                 : hs_path_of("%s%c", path.text, *at);
    return hs_path_of("%s.npy", path.text);
}

hearsay_status hs_gradient_dump_write(const hs_config *c, hs_model *model, const char *folder,
                                      int64_t step, const hs_logger *logger)
{
    hs_arena *arena = &model->arena;
    hs_path own = hs_path_of("%s/gradients/step-%09" PRId64 "/rank-%d", folder, step, logger->rank);
    hearsay_status status = hs_arena_await_program(arena);
    for (size_t i = 0; i < model->count && status == HEARSAY_OK; i++) {
        const hearsay_tensor *t = &model->tensors[i];
        if (!t->grad || !is_chosen(c, t))
            continue;
        hs_path path = file_of(own.text, t->name);
        int file = hs_make_folder(own.text)
                       ? open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                       : -1;
        bool written = file >= 0 && write_header(file, t);
        status = write_values(file, arena, t, &written);
        if ((file >= 0 && close(file) != 0) || !written)
            hs_log(logger, HS_WARNING, "cannot write %s (%s)", path.text, strerror(errno));
    }
    return status;
}
