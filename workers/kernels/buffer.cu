// Fills and checks buffers on their own GPU. None of this is timed.

#include "content.cuh"

// A buffer may start anywhere. Where it starts within a word, and at its end, it goes by bytes.
__device__ __forceinline__ u64 whole_words(const void* buffer, u64 size_bytes) {
    return reinterpret_cast<u64>(buffer) % 4 ? 0 : size_bytes / 4;
}

__device__ __forceinline__ unsigned char content_byte(const Content& content, u64 index) {
    return content_word(content, index / 4) >> 8 * (index % 4);
}

extern "C" __global__ void fill(unsigned char* buffer, u64 size_bytes, const Content content) {
    const u64 words = whole_words(buffer, size_bytes);
    for (u64 i = thread_index(); i < words; i += thread_count())
        reinterpret_cast<u32*>(buffer)[i] = content_word(content, i);
    for (u64 i = 4 * words + thread_index(); i < size_bytes; i += thread_count())
        buffer[i] = content_byte(content, i);
}

// Lowers *offset to that of the first byte that differs from the content.
extern "C" __global__ void find_mismatch(const unsigned char* buffer, u64 size_bytes,
                                         const Content content, u64* offset) {
    const u64 words = whole_words(buffer, size_bytes);
    for (u64 i = thread_index(); i < words; i += thread_count()) {
        const u32 difference = reinterpret_cast<const u32*>(buffer)[i] ^ content_word(content, i);
        if (difference) {
            atomicMin(offset, 4 * i + (__ffs(difference) - 1) / 8);
            break;
        }
    }
    for (u64 i = 4 * words + thread_index(); i < size_bytes; i += thread_count()) {
        if (buffer[i] != content_byte(content, i)) {
            atomicMin(offset, i);
            break;
        }
    }
}

// Adds to *total what a read of one source must come to. It reads no memory.
extern "C" __global__ void expected_checksum(u64 size_bytes, const Content content, u64* total) {
    const u64 words = size_bytes / 4;
    u32 sum = 0;
    for (u64 i = thread_index(); i < words; i += thread_count()) sum += content_word(content, i);
    if (thread_index() == 0) sum += content_word(content, words) & ((1u << 8 * (size_bytes % 4)) - 1);
    atomicAdd(total, u64(sum));
}
