// The transfer kernel, compiled for one shape:
//   SOURCES, DESTINATIONS   how many of each; either may be 0
//   THREADS                 threads in a block
//   UNROLL                  16-byte loads that a thread has in flight before its first store
//
// A block is bound by the latency of memory, not by its bandwidth, so the loads in flight decide
// what a few blocks can move. Streaming loads and stores (.cs) keep the data from evicting itself.

#include "content.cuh"

struct Ends {
    const char* sources[MAX_ENDS];
    char* destinations[MAX_ENDS];
};

// How to treat an element of 16, 4 or 1 bytes.
__device__ __forceinline__ void spread(uint4& v, u32 word) { v = make_uint4(word, word, word, word); }
__device__ __forceinline__ void spread(u32& v, u32 word) { v = word; }
__device__ __forceinline__ void spread(unsigned char& v, u32 word) { v = word; }

__device__ __forceinline__ u32 digest(uint4 v, u64) { return v.x + v.y + v.z + v.w; }
__device__ __forceinline__ u32 digest(u32 v, u64) { return v; }
__device__ __forceinline__ u32 digest(unsigned char v, u64 i) { return u32(v) << (8 * (i % 4)); }

__device__ __forceinline__ void accumulate(u32& sum, u32 v) { sum = add_floats(sum, v); }
__device__ __forceinline__ void accumulate(uint4& sum, uint4 v) {
    accumulate(sum.x, v.x), accumulate(sum.y, v.y), accumulate(sum.z, v.z), accumulate(sum.w, v.w);
}
// Sums are of whole words: the planner refuses other sizes.
__device__ __forceinline__ void accumulate(unsigned char&, unsigned char) {}

// Moves COUNT elements, THREADS apart. A read adds them to the checksum, which proves that it
// happened and keeps the compiler from dropping the loads.
template <int COUNT, typename Element>
__device__ __forceinline__ void move(const Ends& ends, u64 first, u32 fill_word, u32& checksum) {
    Element values[COUNT];
#pragma unroll
    for (int u = 0; u < COUNT; ++u) spread(values[u], fill_word);
#pragma unroll
    for (int s = 0; s < SOURCES; ++s) {
        const Element* source = reinterpret_cast<const Element*>(ends.sources[s]) + first;
        Element loaded[COUNT];
#pragma unroll
        for (int u = 0; u < COUNT; ++u) loaded[u] = __ldcs(source + u * THREADS);
#pragma unroll
        for (int u = 0; u < COUNT; ++u) {
            if (DESTINATIONS == 0) checksum += digest(loaded[u], first);
            else if (s == 0) values[u] = loaded[u];
            else accumulate(values[u], loaded[u]);
        }
    }
#pragma unroll
    for (int d = 0; d < DESTINATIONS; ++d) {
        Element* destination = reinterpret_cast<Element*>(ends.destinations[d]) + first;
#pragma unroll
        for (int u = 0; u < COUNT; ++u) __stcs(destination + u * THREADS, values[u]);
    }
}

// `checksums` has a word for each block, and is used only when there is no destination.
extern "C" __global__ __launch_bounds__(THREADS) void transfer(const Ends ends, u64 size_bytes,
                                                               u32 fill_word, u32* checksums) {
    constexpr u64 TILE = u64(THREADS) * UNROLL;
    const u64 vectors = size_bytes / 16, tiles = vectors / TILE;
    u32 checksum = 0;

    for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x)
        move<UNROLL, uint4>(ends, tile * TILE + threadIdx.x, fill_word, checksum);

    // What is left: less than a tile of vectors, then up to three words, then up to three bytes.
    if (size_bytes % (16 * TILE)) {
        for (u64 i = tiles * TILE + thread_index(); i < vectors; i += thread_count())
            move<1, uint4>(ends, i, fill_word, checksum);
        const u64 word = vectors * 4 + thread_index(), byte = size_bytes / 4 * 4 + thread_index();
        if (word < size_bytes / 4) move<1, u32>(ends, word, fill_word, checksum);
        if (byte < size_bytes) move<1, unsigned char>(ends, byte, fill_word, checksum);
    }

    if (DESTINATIONS == 0) {
        __shared__ u32 total;
        if (threadIdx.x == 0) total = 0;
        __syncthreads();
        atomicAdd(&total, checksum);
        __syncthreads();
        if (threadIdx.x == 0) checksums[blockIdx.x] = total;
    }
}
