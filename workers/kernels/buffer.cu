// Fills and checks buffers on their own GPU. None of this is timed.

#include "content.cuh"

extern "C" __global__ void fill(u32* buffer, u64 size_bytes, const Content content) {
    const u64 words = size_bytes / 4;
    for (u64 i = thread_index(); i < words; i += thread_count())
        buffer[i] = content_word(content, i);
    const u64 extra = thread_index();
    if (extra < size_bytes % 4)
        reinterpret_cast<unsigned char*>(buffer + words)[extra] =
            content_word(content, words) >> (8 * extra);
}

// Lowers *offset to that of the first byte that differs from the content.
extern "C" __global__ void find_mismatch(const u32* buffer, u64 size_bytes, const Content content,
                                         u64* offset) {
    const u64 words = size_bytes / 4;
    for (u64 i = thread_index(); i < words; i += thread_count()) {
        const u32 difference = buffer[i] ^ content_word(content, i);
        if (difference) {
            atomicMin(offset, 4 * i + (__ffs(difference) - 1) / 8);
            break;
        }
    }
    const u64 extra = thread_index();
    if (extra < size_bytes % 4) {
        const unsigned char expected = content_word(content, words) >> (8 * extra);
        if (reinterpret_cast<const unsigned char*>(buffer + words)[extra] != expected)
            atomicMin(offset, 4 * words + extra);
    }
}

// Adds to *total what a read of the sources must come to. It reads no memory.
extern "C" __global__ void expected_checksum(u64 size_bytes, const Content content, u64* total) {
    const u64 words = size_bytes / 4;
    u32 sum = 0;
    for (u32 s = 0; s < content.sources; ++s) {
        for (u64 i = thread_index(); i < words; i += thread_count())
            sum += source_word(content.seeds[s], i);
        if (thread_index() == 0)
            sum += source_word(content.seeds[s], words) & ((1u << (8 * (size_bytes % 4))) - 1);
    }
    atomicAdd(total, u64(sum));
}
