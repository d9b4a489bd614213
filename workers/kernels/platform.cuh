// Hides what differs between NVIDIA's compiler and AMD's.
//
// Streaming loads and stores keep the data from evicting itself. Element is uint4, u32 or a byte.
// now_ticks is a clock that all SMs or CUs share, and that does not follow their frequency.

typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __HIP__

// The builtins take Clang's own vectors, and HIP's uint4 is a struct.
typedef u32 NativeUint4 __attribute__((ext_vector_type(4)));
// Without this, a pointer that was read from memory gets the slower flat instructions.
#define GLOBAL_MEMORY __attribute__((address_space(1)))

template <typename Element>
__device__ __forceinline__ Element load_streaming(const Element* from) {
    return __builtin_nontemporal_load((const GLOBAL_MEMORY Element*)from);
}
template <>
__device__ __forceinline__ uint4 load_streaming(const uint4* from) {
    const NativeUint4 value = __builtin_nontemporal_load((const GLOBAL_MEMORY NativeUint4*)from);
    return make_uint4(value.x, value.y, value.z, value.w);
}
template <typename Element>
__device__ __forceinline__ void store_streaming(Element* to, Element value) {
    __builtin_nontemporal_store(value, (GLOBAL_MEMORY Element*)to);
}
template <>
__device__ __forceinline__ void store_streaming(uint4* to, uint4 value) {
    const NativeUint4 native = {value.x, value.y, value.z, value.w};
    __builtin_nontemporal_store(native, (GLOBAL_MEMORY NativeUint4*)to);
}

// Hides where an offset came from. Otherwise the compiler keeps a running address for every buffer
// and unrolled load, until they spill; or, if all threads share it, loads through the scalar cache.
__device__ __forceinline__ void keep_per_thread(u64& offset) { asm volatile("" : "+v"(offset)); }

// Its rate depends on the GPU, and the HIP runtime tells it.
__device__ __forceinline__ u64 now_ticks() { return wall_clock64(); }

__device__ __forceinline__ void pause_briefly() { __builtin_amdgcn_s_sleep(8); }

#else

template <typename Element>
__device__ __forceinline__ Element load_streaming(const Element* from) { return __ldcs(from); }
template <typename Element>
__device__ __forceinline__ void store_streaming(Element* to, Element value) { __stcs(to, value); }

__device__ __forceinline__ void keep_per_thread(u64&) {}

// A tick is a nanosecond.
__device__ __forceinline__ u64 now_ticks() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ __forceinline__ void pause_briefly() {
#if __CUDA_ARCH__ >= 700
    __nanosleep(250);
#endif
}

#endif
