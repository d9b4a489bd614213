// What differs between NVIDIA's compiler and AMD's.

typedef unsigned int u32;
typedef unsigned long long u64;

// Streaming loads and stores keep the data from evicting itself. Element is uint4, u32 or a byte.
template <typename Element>
__device__ __forceinline__ Element load_streaming(const Element* from) { return __ldcs(from); }
template <typename Element>
__device__ __forceinline__ void store_streaming(Element* to, Element value) { __stcs(to, value); }

// A clock that all SMs share, and that does not follow their frequency.
__device__ __forceinline__ u64 now_ticks() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
