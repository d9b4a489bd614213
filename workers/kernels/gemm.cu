// Makes the inputs of a GEMM and checks its result; cuBLAS or hipBLAS does the multiplying.
// It is compiled for one ELEMENT: Fp64, Fp32, Fp16, Bf16 or Fp8. Matrices are column-major.

#include "content.cuh"

struct Fp64 {
    double value;
    __device__ void set(float x) { value = x; }
    __device__ double get() const { return value; }
};

struct Fp32 {
    float value;
    __device__ void set(float x) { value = x; }
    __device__ double get() const { return value; }
};

#ifdef __HIP__
struct Fp16 {
    _Float16 value;
    __device__ void set(float x) { value = _Float16(x); }
    __device__ double get() const { return float(value); }
};
#else
struct Fp16 {
    unsigned short bits;
    __device__ void set(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    __device__ double get() const {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
};
#endif

struct Bf16 {
    unsigned short bits;
    __device__ void set(float x) { bits = __float_as_uint(x) >> 16; }
    __device__ double get() const { return __uint_as_float(u32(bits) << 16); }
};

// This is e4m3, for values below 1 in size. Shifted into a float, its exponent is 120 too low.
struct Fp8 {
    unsigned char bits;
    __device__ void set(float x) {
        const float size = fabsf(x);
        bits = (x < 0) << 7 | (size < 0x1p-6f ? u32(size * 512) : (__float_as_uint(size) >> 20) - (120 << 3));
    }
    __device__ double get() const {
        const u32 size = bits & 127;
        const float value = size < 8 ? size / 512.f : __uint_as_float((size + (120 << 3)) << 20);
        return bits >> 7 ? -value : value;
    }
};

// cuBLASLt multiplies Fp8 only if A is transposed, and gives the product in a wider type.
template <typename Element>
struct Form {
    using Product = Element;
    static constexpr bool IS_TRANSPOSED = false;
};
template <>
struct Form<Fp8> {
    using Product = Bf16;
    static constexpr bool IS_TRANSPOSED = true;
};

// Values are uniform in [-1, 1). Zeros would draw less power, and so run faster than real data.
extern "C" __global__ void randomise(ELEMENT* matrix, u64 count, u32 seed) {
    for (u64 i = thread_index(); i < count; i += thread_count())
        matrix[i].set(int(mix(mix(seed + u32(i >> 32)) + u32(i))) * 0x1p-31f);
}

// Lowers *wrong to the index of a bad element of C. Every element must be finite, which the poison
// is not, and each thread compares one with a dot product in double precision.
extern "C" __global__ void find_wrong(const ELEMENT* a, const ELEMENT* b,
                                      const Form<ELEMENT>::Product* c, u64 m, u64 n, u64 k,
                                      double tolerance, u64* wrong) {
    for (u64 i = thread_index(); i < m * n; i += thread_count()) {
        if (!isfinite(c[i].get())) {
            atomicMin(wrong, i);
            break;
        }
    }
    // The threads of a block share a column and take neighbouring rows, so that loads coalesce.
    const u64 column = mix(blockIdx.x) % n, row = (mix(~blockIdx.x) + u64(threadIdx.x)) % m;
    double sum = 0, squares = 0;
    for (u64 i = 0; i < k; ++i) {
        const u64 in_a = Form<ELEMENT>::IS_TRANSPOSED ? i + row * k : row + i * m;
        const double term = a[in_a].get() * b[i + column * k].get();
        sum += term;
        squares += term * term;
    }
    if (fabs(c[row + column * m].get() - sum) > tolerance * (fabs(sum) + sqrt(squares)))
        atomicMin(wrong, row + column * m);
}
