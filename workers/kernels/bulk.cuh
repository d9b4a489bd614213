// Copies a span with the bulk-copy engine of sm_90 and later, through shared memory.
//
// One thread keeps more bytes in flight than a block's registers could hold.

constexpr u32 STAGE_BYTES = BULK_STAGE_BYTES, STAGES = BULK_STAGES;
constexpr u32 AHEAD = BULK_AHEAD;  // so many stages are loading, while the rest are being stored

extern __shared__ __align__(128) char stages[];

template <int DESTINATIONS>
__device__ __forceinline__ void copy_in_bulk(const Job& job, Span span, u32 block, u32 blocks,
                                             Pace pace) {
    __shared__ u64 arrivals[STAGES];
    const u32 first_stage = __cvta_generic_to_shared(stages);
    const u32 first_arrival = __cvta_generic_to_shared(arrivals);
    const u64 first = u64(block) * STAGE_BYTES, step = u64(blocks) * STAGE_BYTES;
    if (first >= span.bytes) return;
    for (u32 s = 0; s < STAGES; ++s)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(first_arrival + 8 * s));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");

    struct Cursor {
        u64 at;
        u32 stage, parity, repeats;
    } loading = {first, 0, 0, job.repeats}, storing = loading;
    const auto bytes = [&](const Cursor& c) { return u32(min(u64(STAGE_BYTES), span.bytes - c.at)); };
    const auto advance = [&](Cursor& c) {
        if ((c.at += step) >= span.bytes) c.at = first, --c.repeats;
        if (++c.stage == STAGES) c.stage = 0, c.parity ^= 1;
    };
    const auto load = [&] {
        pace.wait(job.repeats - loading.repeats + __fdividef(loading.at, span.bytes));
        const u32 arrival = first_arrival + 8 * loading.stage;
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
            ::"r"(first_stage + loading.stage * STAGE_BYTES),
            "l"(job.sources[0] + span.at + loading.at), "r"(bytes(loading)), "r"(arrival)
            : "memory");
        advance(loading);
    };

    for (u32 s = 0; s < AHEAD && loading.repeats; ++s) load();
    while (storing.repeats) {
        for (u32 arrived = 0; !arrived;)
            asm volatile(
                "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                "selp.u32 %0, 1, 0, p; }"
                : "=r"(arrived)
                : "r"(first_arrival + 8 * storing.stage), "r"(storing.parity)
                : "memory");
#pragma unroll
        for (int d = 0; d < DESTINATIONS; ++d)
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                         ::"l"(job.destinations[d] + span.at + storing.at),
                         "r"(first_stage + storing.stage * STAGE_BYTES), "r"(bytes(storing))
                         : "memory");
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        advance(storing);
        if (loading.repeats) {
            asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(STAGES - AHEAD) : "memory");
            load();
        }
    }
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
