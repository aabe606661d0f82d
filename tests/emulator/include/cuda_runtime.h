/* CUDA C++ for an ordinary C++ compiler: the keywords, the built-ins, and a launch. */
#pragma once

#include "tests/emulator/threads.h"

#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline

/* One block runs at a time, so a static will do. The section is filled with junk before each. */
#define __shared__ static __attribute__((section("emulated_shared")))
extern "C" char __start_emulated_shared[] __attribute__((weak));
extern "C" char __stop_emulated_shared[] __attribute__((weak));

#define __syncthreads() emulator_barrier(__FILE__, __LINE__)

template <typename Value> static Value emulated_shuffle(unsigned mask, Value value, unsigned lane)
{
    static_assert(sizeof value <= sizeof(uint64_t), "a shuffle moves at most 64 bits");
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    const uint64_t *lanes = emulator_share_in_warp(mask, bits);
    if (lane < 32)
        memcpy(&value, &lanes[lane], sizeof value);
    return value;
}

#define __shfl_sync(mask, value, lane) emulated_shuffle(mask, value, (lane) % 32)
#define __shfl_xor_sync(mask, value, bits) emulated_shuffle(mask, value, threadIdx.x % 32 ^ (bits))
#define __shfl_up_sync(mask, value, by) emulated_shuffle(mask, value, threadIdx.x % 32 - (by))
#define __shfl_down_sync(mask, value, by) emulated_shuffle(mask, value, threadIdx.x % 32 + (by))

static inline unsigned __ballot_sync(unsigned mask, bool vote)
{
    const uint64_t *lanes = emulator_share_in_warp(mask, vote);
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        votes |= (unsigned)lanes[lane] << lane;
    return votes;
}

/* There is none for floats, whose sums would depend on the schedule. */
template <typename Integer> static Integer atomicAdd(Integer *place, Integer value)
{
    static_assert(Integer(1) / 2 == 0, "no float atomics");
    return (*place += value) - value;
}

#define __isGlobal(pointer) true
#define __builtin_assume(truth) (void)(truth)
#define atomicOr(place, bits) (void)(*(place) |= (bits))
#define __ffs __builtin_ffs
#define __popc __builtin_popcount

/* A GPU's arithmetic has one NaN. */
static inline float emulated_result(float value)
{
    return value == value ? value : __builtin_nanf("0x3fffff");
}

#define __fadd_rn(a, b) emulated_result((a) + (b))
#define __fsub_rn(a, b) emulated_result((a) - (b))
#define __fmul_rn(a, b) emulated_result((a) * (b))

struct dim3 {
    unsigned x;
    dim3(unsigned count = 1) : x(count)
    {
    }
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

template <typename Parameter> static void emulated_check(Parameter parameter)
{
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&parameter);
    emulator_check_pointers(&parameter, sizeof parameter);
#endif
}

template <typename Thread> static void emulated_call(void *thread)
{
    (*(Thread *)thread)();
}

template <typename... Parameters, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config,
                                      void (*kernel)(Parameters...), Arguments... arguments)
{
    (emulated_check<Parameters>(arguments), ...);
    auto thread = [=] { kernel(arguments...); };
    emulated_grid grid = {config->gridDim.x,       config->blockDim.x,
                          (const void *)kernel,    emulated_call<decltype(thread)>,
                          __start_emulated_shared, __stop_emulated_shared};
    return emulator_launch(config->stream, grid, &thread, sizeof thread);
}
