// Holds a stream until the host has queued the work behind it.

typedef unsigned long long u64;

struct Signals {  // in host memory
    volatile u64 opened;
    volatile u64 timed_out;
};

__device__ __forceinline__ u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// It gives up in the end, because a host that is blocked in a launch can never open it.
extern "C" __global__ void gate(Signals* signals, u64 ticket, u64 timeout_ns) {
    const u64 deadline = now_ns() + timeout_ns;
    while (signals->opened < ticket && !signals->timed_out) {
        if (now_ns() > deadline) signals->timed_out = 1;
    }
}
