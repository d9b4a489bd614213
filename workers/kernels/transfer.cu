// These kernels run transfers. `LaunchShape` in shapes.py defines what they are compiled for:
//   FORMS               FORM(number, sources, destinations, unroll, bulk) for each kind of job
//   THREADS, WAVE_SIZE  threads in a block, and in a wave
//   ORDER_U, _W, _C     the wave order
//   CONTIGUOUS          whether each block has one stretch of the data to itself
//   SKEW                the offset of the data, modulo 4
//   SINGLE_STREAM       whether one launch runs several jobs
//   PACED               whether jobs keep to a rate

#include "content.cuh"

struct Job {
    const char* sources[MAX_ENDS];
    char* destinations[MAX_ENDS];
    u64 size_bytes;
    u32* checksums;  // each block leaves a word here, if there is no destination
    u32 head_bytes;  // every buffer has so many bytes before its first 16-byte boundary
    u32 fill_word;
    u32 blocks;
    u32 repeats;
    u32 form;
    float paced_ticks;  // moving the data once takes at least this long
};

struct Span {
    u64 at, bytes;
};

// Holds a block back, so that it gets through the data at an even rate. It keeps its SM meanwhile.
struct Pace {
    u64 start;
    float ticks;

    // Waits until it is time to have moved the data so many times.
    __device__ __forceinline__ void wait(float passes) const {
        while (PACED && now_ticks() - start < u64(passes * ticks)) pause_briefly();
    }
};

#include "move.cuh"
#ifdef BULK_STAGES
#include "bulk.cuh"
#else
template <int DESTINATIONS>
__device__ void copy_in_bulk(const Job&, Span, u32, u32, Pace) {}
#endif

template <int SOURCES, int DESTINATIONS, int UNROLL, bool BULK>
__device__ __forceinline__ void run(const Job& job, u32 block) {
    const Span body = {job.head_bytes, (job.size_bytes - job.head_bytes) / 16 * 16};
    Span own = body;
    if (CONTIGUOUS) {
        const u64 share = (body.bytes / job.blocks / 256 + 1) * 256;
        const u64 skipped = block * share < body.bytes ? block * share : body.bytes;
        own = {body.at + skipped, body.bytes - skipped < share ? body.bytes - skipped : share};
    }
    const u32 place = CONTIGUOUS ? 0 : block, sharers = CONTIGUOUS ? 1 : job.blocks;

    const Pace pace = {PACED ? now_ticks() : 0, job.paced_ticks};
    Mover<SOURCES, DESTINATIONS> mover = {job, 0};
    if (BULK && threadIdx.x == 0) copy_in_bulk<DESTINATIONS>(job, own, place, sharers, pace);
    for (u32 repeat = 0; repeat < job.repeats; ++repeat) {
        if (!BULK) mover.template move_vectors<UNROLL>(own, place, sharers, pace, repeat);
        if (block == 0 && body.bytes != job.size_bytes) {
            mover.move_edge({0, body.at});
            mover.move_edge({body.at + body.bytes, job.size_bytes - body.at - body.bytes});
        }
        asm volatile("" ::: "memory");  // otherwise the compiler may move the data only once
    }
    if (!BULK || threadIdx.x == 0) pace.wait(job.repeats);

    if (DESTINATIONS == 0) {
        __shared__ u32 total;
        if (threadIdx.x == 0) total = 0;
        __syncthreads();
        atomicAdd(&total, mover.checksum);
        __syncthreads();
        if (threadIdx.x == 0) job.checksums[block] = total;
    }
}

#if SINGLE_STREAM

// `places` gives each block its job and its number there. `stamps` takes its start and its end.
extern "C" __global__ __launch_bounds__(THREADS) void transfer(const Job* jobs, const uint2* places,
                                                               u64* stamps) {
    const uint2 place = places[blockIdx.x];
    __shared__ Job job;
    __shared__ u64 start;
    if (threadIdx.x == 0) start = now_ticks();
    for (u32 i = threadIdx.x; i < sizeof(Job) / 8; i += THREADS)
        reinterpret_cast<u64*>(&job)[i] = reinterpret_cast<const u64*>(jobs + place.x)[i];
    __syncthreads();
#define FORM(number, ...) if (job.form == number) run<__VA_ARGS__>(job, place.y);
    FORMS
    __threadfence_system();  // the time includes arrival at the destination
    __syncthreads();
    if (threadIdx.x == 0) {
        stamps[2 * blockIdx.x + 1] = now_ticks();
        stamps[2 * blockIdx.x] = start;
    }
}

#else

extern "C" __global__ __launch_bounds__(THREADS) void transfer(const Job job) {
#define FORM(number, ...) run<__VA_ARGS__>(job, blockIdx.x);
    FORMS
}

#endif
