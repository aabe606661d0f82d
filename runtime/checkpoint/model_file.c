#include "runtime/checkpoint/model_file.h"

#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static hearsay_status cannot_read(void)
{
    bool is_misnamed = errno == ENOENT || errno == ENOTDIR;
    return hs_fail(is_misnamed ? HEARSAY_ERROR_CONFIG : HEARSAY_ERROR_SYSTEM,
                   "it cannot be read (%s)", strerror(errno));
}

/* `start` holds the file's first bytes, which do not begin a safetensors file. */
static const char *explain(const char *start, size_t bytes)
{
    static const char pickle[] =
        "it is a pickle or a zip archive, as torch.save writes, and loading that could run any "
        "code. Convert it with safetensors.torch.save_file";
    static const struct {
        const char *magic, *explanation;
    } formats[] = {
        {"version https://git-lfs",
         "it is a Git LFS pointer, and not the model. Fetch the model with `git lfs pull`"},
        {"PK\3\4", pickle},
        {"\x80", pickle},
        {"\x1f\x8b", "it is compressed with gzip. Unpack it first"},
        {"GGUF", "it is a GGUF file. Use the model's safetensors file"},
        {"<", "it is a web page, and not the model. Download the file itself"},
    };
    if (bytes == 0)
        return "it is empty";
    for (size_t i = 0; i < HS_COUNT(formats); i++)
        if (strncmp(start, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].explanation;
    if (*start == '{' && strstr(start, "\"weight_map\""))
        return "it is the index of a model in several files. Save the model as one file, as with "
               "save_pretrained(max_shard_size=\"1000GB\")";
    if (*start == '{' && strlen(start) == bytes)
        return "it is JSON, such as a model's configuration. Name the .safetensors file";
    return bytes <= 8 ? "it is cut short, or not a safetensors file"
                      : "it is not a safetensors file";
}

static hearsay_status read_header(hs_model_file *f, size_t length, size_t file_bytes)
{
    f->data_at = 8 + length;
    if (f->data_at > file_bytes)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "it is cut short: its header ends at byte %zu, and it has only %zu",
                       f->data_at, file_bytes);
    char *text;
    HS_TRY(HS_ALLOCATE(text, length, "a safetensors header"));
    hearsay_status status =
        hs_read_fully(f->file, text, length, 8)
            ? hs_safetensors_parse_header(&f->header, text, length, file_bytes - f->data_at)
            : cannot_read();
    free(text);
    return status == HS_DAMAGED ? HEARSAY_ERROR_CONFIG : status;
}

hearsay_status hs_model_file_open(hs_model_file *f, const char *path)
{
    struct stat facts;
    *f = (hs_model_file){open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (f->file < 0 || fstat(f->file, &facts) != 0)
        return cannot_read();
    if (!S_ISREG(facts.st_mode))
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s",
                       S_ISDIR(facts.st_mode)
                           ? "it is a folder. Name the .safetensors file in it; `hearsay export` "
                             "makes one from a checkpoint"
                           : "it is not a regular file");
    char start[1024] = {0};
    size_t bytes = hs_min((size_t)facts.st_size, sizeof start - 1);
    uint64_t length;
    if (!hs_read_fully(f->file, start, bytes, 0))
        return cannot_read();
    memcpy(&length, start, sizeof length);
    if (length > HS_MAX_HEADER_BYTES || start[8 + strspn(start + 8, " \t\r\n")] != '{')
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s", explain(start, bytes));
    return read_header(f, length, (size_t)facts.st_size);
}

void hs_model_file_close(hs_model_file *f)
{
    if (f->file >= 0)
        close(f->file);
    hs_safetensors_free_header(&f->header);
}

hearsay_status hs_model_file_read(const hs_model_file *f, const hs_tensor_entry *entry,
                                  hs_range range, void *to)
{
    size_t width = hs_element_bytes(entry->type),
           at = f->data_at + entry->offset + range.first * width;
    return hs_read_fully(f->file, to, range.count * width, at) ? HEARSAY_OK : cannot_read();
}
