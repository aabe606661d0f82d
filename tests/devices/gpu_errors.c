/* Tests errors on the GPU, by making the emulator fail chosen CUDA calls or run out of memory, and
 * how hearsay_choose_gpu spreads ranks over GPUs. */
#include "tests/emulator/emulator.h"
#include "tests/gpu/mixed_model.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <stdlib.h>

SUITE(gpu_errors, SLOW, .init = enter_scratch);

static hearsay_status train_and_finish(hearsay_session *h, int steps)
{
    for (int step = 0; step < steps; step++)
        HS_TRY(hearsay_after_update(h, 0.1));
    HS_TRY(hearsay_begin_evaluation(h));
    HS_TRY(hearsay_end_evaluation(h));
    return hearsay_finish(h);
}

/* Makes the CUDA call fail on the last rank after `after` successes. Returns false if the run made
 * too few such calls to fail. */
static bool fail_once(const char *algorithm, const char *call, int after)
{
    hearsay_session *h = open_session("run.log=quiet algorithm.name=%s", algorithm);
    mixed_model s = add_mixed_model(h, (mixed_options){500, true, ON_OWN_STREAM, 0700});
    mirror_upload(&s.mirror);
    mirror_download(&s.mirror);
    bool mine = hearsay_rank(h) == hearsay_size(h) - 1;
    emulator_set((emulator_quirks){.fails = mine ? call : NULL, .after = after});
    hearsay_status status = hearsay_start(h);
    status = status ? status : train_and_finish(h, 2);
    REQUIRE(!mine || (status < 0) == emulator_has_failed());
    emulator_set((emulator_quirks){0});
    if (status < 0 && (status != HEARSAY_ERROR_SYSTEM || !strstr(hearsay_last_error(), call) ||
                       !strstr(hearsay_last_error(), "a planned failure")))
        rank_fails("%s, after %d under %s, gives status %d", call, after, algorithm, status);
    close_mixed_model(&s);
    emulator_recover();
    return status < 0;
}

/* `argument` is the algorithm. */
RANK_PROGRAM(fail_every_call)
{
    static const char *const calls[] = {"cudaGetDeviceCount",
                                        "cuDeviceGet",
                                        "cuDevicePrimaryCtxRetain",
                                        "cuCtxPushCurrent",
                                        "cuCtxPopCurrent",
                                        "cudaThreadExchangeStreamCaptureMode",
                                        "cudaDeviceGetAttribute",
                                        "cudaDeviceGetStreamPriorityRange",
                                        "cudaStreamCreateWithPriority",
                                        "cudaEventCreateWithFlags",
                                        "cudaMallocAsync",
                                        "cudaMemsetAsync",
                                        "cudaFreeAsync",
                                        "cudaHostRegister",
                                        "cudaMemcpyAsync",
                                        "cudaStreamSynchronize",
                                        "cudaEventRecord",
                                        "cudaStreamWaitEvent",
                                        "cudaFuncGetAttributes",
                                        "cudaLaunchKernelEx"};
    for (size_t i = 0; i < HS_COUNT(calls); i++) {
        int after = 0;
        while (fail_once(argument, calls[i], after))
            after += 1 + after / 8;
        REQUIRE(after > 0);
    }
}

Test(gpu_errors, every_failing_cuda_call_is_named_in_the_error)
{
    run_job((job){"fail_every_call", 1, .argument = "choco"});
}

RANK_PROGRAM(fail_in_transfers)
{
    static const char *const calls[] = {"cudaEventQuery", "cudaMemcpyAsync", "cudaHostRegister",
                                        "cudaEventCreateWithFlags"};
    for (size_t i = 0; i < HS_COUNT(calls); i++) {
        int after = 1;
        while (fail_once(argument, calls[i], after))
            after *= 3;
        REQUIRE(after > 1);
    }
}

Test(gpu_errors, a_failure_in_a_transfer_reaches_every_rank)
{
    run_job((job){"fail_in_transfers", 2, "transport.provider=net", .argument = "elastic"});
    run_job((job){"fail_in_transfers", 2, "transport.provider=net", .argument = "gossip"});
}

/* Rank 1 fails in the middle of computing the mean model. */
RANK_PROGRAM(fail_in_an_evaluation)
{
    hearsay_session *h = open_session("algorithm.name=none");
    mixed_model s = add_mixed_model(h, (mixed_options){1000000, false, ON_OWN_STREAM});
    MIRRORED(&s.mirror, hearsay_start(h));
    step_mixed_model(&s);
    char *own = memcpy(hs_map_pages(s.mirror.bytes, "a copy"), s.mirror.host, s.mirror.bytes);
    if (hearsay_rank(h) == 1)
        emulator_set((emulator_quirks){.fails = "cudaMemcpyAsync", .after = 12});
    REQUIRE(hearsay_begin_evaluation(h) == HEARSAY_ERROR_SYSTEM);
    close_session(h);
    mirror_download(&s.mirror);
    REQUIRE(own_rank() == 1 || memcmp(own, s.mirror.host, s.mirror.bytes) == 0);
}

Test(gpu_errors, a_rank_keeps_its_own_model_when_a_peer_fails_in_an_evaluation)
{
    run_job((job){"fail_in_an_evaluation", 2});
}

RANK_PROGRAM(run_out_of_gpu_memory)
{
    hearsay_session *h = open_session("algorithm.name=bmuf");
    mixed_model s = add_mixed_model(h, (mixed_options){1000000, false, ON_OWN_STREAM});
    if (hearsay_rank(h) == 1)
        emulator_set((emulator_quirks){.memory = s.mirror.bytes + strtoul(argument, NULL, 10)});
    ok(hearsay_start(h));
    ok(hearsay_begin_evaluation(h));
}

Test(gpu_errors, out_of_memory_says_how_much_the_algorithm_needs)
{
    const char *cases[][2] = {
        {"3000000", "with 3.0 MB of 19.0 free: no room for the 8.0 MB of the algorithm's state. "
                    "Beside this model, bmuf needs 16.0 MB there"},
        {"17000000", "no room for the 8.0 MB of this rank's own model, during an evaluation"}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = {"run_out_of_gpu_memory", 2, .argument = cases[i][0]};
        start_job(&j);
        await_job(&j);
        for (int rank = 0; rank < j.size; rank++) {
            expect_text(j.ranks[rank].output, "rank 1 on ");
            expect_text(j.ranks[rank].output, "out of memory on GPU 0");
            expect_text(j.ranks[rank].output, cases[i][1]);
        }
    }
}

RANK_PROGRAM(misplace_tensors)
{
    float *on[2];
    cudaStream_t stream;
    for (int gpu = 0; gpu < 2; gpu++)
        REQUIRE(!cudaSetDevice(gpu) && !cudaMalloc((void **)&on[gpu], 10 * sizeof(float)));
    void *neighbour; /* the tensor "long" ends inside this allocation */
    REQUIRE(!cudaMalloc(&neighbour, 4096));
    hearsay_session *h = open_session("algorithm.name=bmuf");
    const hearsay_tensor tensors[] = {{"split", on[0], on[1], 5},
                                      {"long", on[1], .count = 500},
                                      {"a", on[0], .count = 10},
                                      {"b", on[1], .count = 10}};
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        if (hearsay_add_tensor(h, &tensors[i]) == HEARSAY_ERROR_USAGE)
            printf("%s\n", hearsay_last_error());
    REQUIRE(!cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    ok(hearsay_set_stream(h, stream));
    ok(hearsay_start(h));
}

Test(gpu_errors, tensors_and_the_stream_must_be_on_one_gpu)
{
    job j = {"misplace_tensors", 1};
    start_job(&j);
    await_job(&j);
    const char *output = j.ranks[0].output;
    expect_text(output, "'split' has its gradient on GPU 1, but tensor 'split' is on GPU 0");
    expect_text(output, "'long' has a count that runs past the end of its data on the GPU");
    expect_text(output, "'b' has its data on GPU 1, but tensor 'a' is on GPU 0");
    expect_text(output, "GPU 0: cudaEventRecord on the program's stream failed: invalid resource");
}

/* ---- Choosing a GPU ---- */

RANK_PROGRAM(choose_a_gpu)
{
    hearsay_session *h = open_session("algorithm.name=none");
    int gpu = -1;
    struct cudaDeviceProp facts;
    hearsay_status status = hearsay_choose_gpu(h, &gpu);
    if (status == HEARSAY_OK && cudaGetDeviceProperties(&facts, gpu) == cudaSuccess)
        printf("rank %d has GPU %d\n", hearsay_rank(h), facts.uuid.bytes[0]);
    else
        printf("status=%d %s\n", status, hearsay_last_error());
    REQUIRE(emulator_count().contexts == 0);
    toy t = start_toy(h, 10);
    ok(hearsay_finish(h));
    close_toy(&t);
}

static job choose(const char *const visible[4])
{
    job j = {"choose_a_gpu", 4};
    for (int rank = 0; rank < j.size; rank++)
        start_rank(&j, rank, format("CUDA_VISIBLE_DEVICES=%s", visible[rank]));
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        expect_success(j.ranks[rank]);
    return j;
}

Test(gpu_errors, ranks_spread_over_the_gpus_however_they_are_bound)
{
    const struct {
        const char *visible[4], *chosen;
    } cases[] = {
        {{"0,1,2,3", "0,1,2,3", "0,1,2,3", "0,1,2,3"}, "0123"}, /* no binding */
        {{"3", "2", "1", "0"}, "3210"},                         /* one each */
        {{"0,1", "2,3", "0,1", "2,3"}, "0213"},                 /* by socket, round-robin */
        {{"0,1,2,3", "1,2,3,0", "2,3,0,1", "3,0,1,2"}, "0123"}, /* each with its own first */
        {{"4,5", "4,5", "4,5", "4,5"}, "4545"},                 /* too few */
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = choose(cases[i].visible);
        for (int rank = 0; rank < j.size; rank++) {
            expect_text(j.ranks[rank].output, format("has GPU %c\n", cases[i].chosen[rank]));
            cr_expect_eq(strstr(j.ranks[rank].output, "outnumber") != NULL, i == 4 && rank == 2);
        }
    }
}

Test(gpu_errors, a_rank_without_a_gpu_is_told_and_may_go_on)
{
    job j = choose((const char *[]){"0,1", "", "0,1", "2"});
    expect_text(j.ranks[1].output, "status=-5 rank 1 on ");
    expect_text(j.ranks[1].output, "no usable GPU: cudaGetDeviceCount failed");
    expect_text(j.ranks[2].output, "has GPU 1\n");
}

RANK_PROGRAM(choose_alone)
{
    hearsay_session *h = open_session("algorithm.name=none");
    if (hearsay_rank(h) == 0)
        ok(hearsay_choose_gpu(h, &(int){0}));
    start_toy(h, 10);
}

Test(gpu_errors, a_rank_that_chooses_alone_is_a_mismatch)
{
    job j = {"choose_alone", 2};
    start_job(&j);
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        expect_text(j.ranks[rank].output, "hearsay_start, but rank 0 called hearsay_choose_gpu");
}
