#include "tests/gpu/mirrored_buffer.h"

#include "base/memory.h"
#include "tests/support/rank.h"

mirror mirror_open(hearsay_session *h, size_t bytes, mirror_mode mode)
{
    mirror t = {hs_map_pages(bytes, "a mirror"), .bytes = bytes};
    REQUIRE(t.host);
    if (mode == ON_HOST)
        return t;
    REQUIRE(cudaHostRegister(t.host, bytes, cudaHostRegisterDefault) == cudaSuccess);
    REQUIRE(cudaMalloc((void **)&t.gpu, bytes) == cudaSuccess);
    if (mode == ON_OWN_STREAM) {
        REQUIRE(cudaStreamCreateWithPriority(&t.stream, cudaStreamNonBlocking, 0) == cudaSuccess);
        ok(hearsay_set_stream(h, t.stream));
    }
    return t;
}

uint64_t mirror_close(mirror *t)
{
    REQUIRE(!t->gpu || cudaFree(t->gpu) == cudaSuccess);
    REQUIRE(!t->gpu || cudaHostUnregister(t->host) == cudaSuccess);
    REQUIRE(!t->stream || cudaStreamDestroy(t->stream) == cudaSuccess);
    hs_unmap_pages(t->host, t->bytes);
    return t->hash;
}

void *mirror_place(mirror *t, size_t offset, size_t bytes, bool on_gpu)
{
    REQUIRE(offset + bytes <= t->bytes && t->part_count < MIRROR_PARTS);
    if (!on_gpu || bytes == 0)
        return t->host + offset;
    t->parts[t->part_count].offset = offset;
    t->parts[t->part_count++].bytes = bytes;
    return t->gpu + offset;
}

static void copy_parts(mirror *t, char *to, const char *from)
{
    for (int i = 0; i < t->part_count; i++)
        REQUIRE(cudaMemcpyAsync(to + t->parts[i].offset, from + t->parts[i].offset,
                                t->parts[i].bytes, cudaMemcpyDefault, t->stream) == cudaSuccess);
}

void mirror_upload(mirror *t)
{
    copy_parts(t, t->gpu, t->host);
}

void mirror_download(mirror *t)
{
    copy_parts(t, t->host, t->gpu);
    REQUIRE(!t->gpu || cudaStreamSynchronize(t->stream) == cudaSuccess);
    t->hash = hash_bytes(t->hash, t->host, t->bytes);
}
