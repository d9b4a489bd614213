// Moves a span of a transfer through registers.
//
// A block is bound by the latency of memory, not by its bandwidth, so the loads in flight decide
// what a few blocks can move.

// An element has 16 bytes, or 4 or 1 at an edge, so each helper has three overloads.
__device__ __forceinline__ void spread(uint4& v, u32 word) { v = make_uint4(word, word, word, word); }
__device__ __forceinline__ void spread(u32& v, u32 word) { v = word; }
__device__ __forceinline__ void spread(unsigned char& v, u32 word) { v = word; }

// The checksum adds words counted from the start of the data, which lies SKEW bytes into one.
__device__ __forceinline__ u32 digest(u32 v, u64) { return SKEW ? v << (32 - 8 * SKEW) % 32 | v >> 8 * SKEW : v; }
__device__ __forceinline__ u32 digest(uint4 v, u64) {
    return digest(v.x, 0) + digest(v.y, 0) + digest(v.z, 0) + digest(v.w, 0);
}
__device__ __forceinline__ u32 digest(unsigned char v, u64 at) { return u32(v) << 8 * (at % 4); }

__device__ __forceinline__ void accumulate(u32& sum, u32 v) { sum = add_floats(sum, v); }
__device__ __forceinline__ void accumulate(uint4& sum, uint4 v) {
    accumulate(sum.x, v.x), accumulate(sum.y, v.y), accumulate(sum.z, v.z), accumulate(sum.w, v.w);
}
// Sums are of whole words: the planner refuses other sizes and offsets.
__device__ __forceinline__ void accumulate(unsigned char&, unsigned char) {}

template <int SOURCES, int DESTINATIONS>
struct Mover {
    const Job& job;
    u32 checksum;

    // Moves COUNT elements, the first of them `at` bytes in. A read adds them to the checksum,
    // which proves that it happened and keeps the compiler from dropping the loads.
    template <int COUNT, typename Element>
    __device__ __forceinline__ void move(u64 at, u64 stride = 0) {
        keep_per_thread(at);
        Element values[COUNT];
#pragma unroll
        for (int u = 0; u < COUNT; ++u) spread(values[u], job.fill_word);
#pragma unroll
        for (int s = 0; s < SOURCES; ++s) {
            const Element* source = reinterpret_cast<const Element*>(job.sources[s] + at);
            Element loaded[COUNT];
#pragma unroll
            for (int u = 0; u < COUNT; ++u) loaded[u] = load_streaming(source + u * stride);
#pragma unroll
            for (int u = 0; u < COUNT; ++u) {
                if (DESTINATIONS == 0) checksum += digest(loaded[u], at);
                else if (s == 0) values[u] = loaded[u];
                else accumulate(values[u], loaded[u]);
            }
        }
#pragma unroll
        for (int d = 0; d < DESTINATIONS; ++d) {
            Element* destination = reinterpret_cast<Element*>(job.destinations[d] + at);
#pragma unroll
            for (int u = 0; u < COUNT; ++u) store_streaming(destination + u * stride, values[u]);
        }
    }

    // Moves a span's whole vectors, shared among `blocks` blocks. ORDER_U, ORDER_W and ORDER_C place
    // the unrolled loads, the waves and the blocks in memory: 0 is innermost.
    template <int UNROLL>
    __device__ __forceinline__ void move_vectors(Span span, u32 block, u32 blocks, Pace pace,
                                                 u32 repeat) {
        constexpr u64 WAVES = THREADS / WAVE_SIZE;
        const auto stride = [blocks](int order) {
            return WAVE_SIZE * (ORDER_U < order ? UNROLL : 1) * (ORDER_W < order ? WAVES : 1) *
                   (ORDER_C < order ? blocks : 1);
        };
        // With the blocks outermost each takes whole tiles, and needs no other to fill a round.
        const u64 unit = stride(ORDER_C == 2 ? 2 : 3), vectors = span.bytes / 16;
        const u64 unrolled = vectors - vectors % unit;
        const u64 first = block * stride(ORDER_C) + threadIdx.x / WAVE_SIZE * stride(ORDER_W) +
                          threadIdx.x % WAVE_SIZE;
        for (u64 i = first; i < unrolled; i += stride(3)) {
            pace.wait(repeat + __fdividef(i, vectors));
            move<UNROLL, uint4>(span.at + 16 * i, stride(ORDER_U));
        }
        for (u64 i = unrolled + u64(block) * THREADS + threadIdx.x; i < vectors;
             i += u64(blocks) * THREADS)
            move<1, uint4>(span.at + 16 * i);
    }

    // Moves up to 15 bytes before the first vector, or after the last.
    __device__ __forceinline__ void move_edge(Span edge) {
        if (SOURCES > 1 && DESTINATIONS) {
            if (4 * threadIdx.x < edge.bytes) move<1, u32>(edge.at + 4 * threadIdx.x);
        } else if (threadIdx.x < edge.bytes) {
            move<1, unsigned char>(edge.at + threadIdx.x);
        }
    }
};
