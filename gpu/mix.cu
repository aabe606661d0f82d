/* The `mix` kernel. A thread applies every mix to its four entries, so later mixes find their
 * operands in the cache. */
#include "gpu/threads.cuh"

struct mix_list {
    hearsay_mix at[HS_MAX_MIXES];
    int n;
};

DEVICE void apply(hearsay_mix m, quad_ref mine)
{
    quad p = {}, q = load_quad(m.q + mine.first, mine.length), r = {}, out;
    if (m.p)
        p = load_quad(m.p + mine.first, mine.length);
    if (m.r)
        r = load_quad(m.r + mine.first, mine.length);
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++) {
        float term = __fmul_rn(m.b, m.r ? __fsub_rn(q.at[i], r.at[i]) : q.at[i]);
        out.at[i] = m.p ? __fadd_rn(__fmul_rn(m.a, p.at[i]), term) : term;
    }
    store_quad(m.out + mine.first, mine.length, out);
}

static __global__ void mix(const mix_list mixes, quads all)
{
    quad_ref mine = quad_at(all, this_thread());
    if (mine.length == 0)
        return;
    for (int i = 0; i < mixes.n; i++)
        apply(mixes.at[i], mine);
}

void hs_gpu_mix(hs_device *device, const hearsay_mix *mixes, int n, size_t count)
{
    if (n == 0)
        return;
    mix_list list = {};
    for (; list.n < n; list.n++)
        list.at[list.n] = mixes[list.n];
    quads all = quads_of(mixes[0].out, count);
    LAUNCH(device, mix, blocks_for(all, 1), list, all);
}
