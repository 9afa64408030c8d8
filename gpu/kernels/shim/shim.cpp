// Runs the kernels on the host, for tests. A block's threads are fibers that take turns at each barrier
// or warp exchange. Blocks run one after another.
#undef _FORTIFY_SOURCE  // It refuses a longjmp to another stack.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

namespace {

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned STACK_BYTES = 64 << 10;

struct Index {
    unsigned x;
};

struct Barrier {
    unsigned arrived, generation;
};

struct Fiber {
    jmp_buf resume;
    bool is_done;
    unsigned exchanges;
    const Barrier* waits_at;
    unsigned waits_for;
    char stack[STACK_BYTES];
};

using Kernel = void (*)(unsigned long long, unsigned long long, unsigned long long, unsigned long long, unsigned long long);

struct Block {
    jmp_buf scheduler;
    Kernel kernel;
    const unsigned long long* arguments;
    unsigned threads;
    Barrier all, warps[MAX_THREADS / 32];
    // Two sets, so that a thread may offer its next value while others still read the last.
    unsigned offers[2][MAX_THREADS];
    Fiber fibers[MAX_THREADS];
};

thread_local Index threadIdx, blockIdx;
thread_local std::unique_ptr<Block> block;

void yield() {
    if (!_setjmp(block->fibers[threadIdx.x].resume)) _longjmp(block->scheduler, 1);
}

void wait_at(Barrier& barrier, unsigned members) {
    Fiber& fiber = block->fibers[threadIdx.x];
    fiber.waits_at = &barrier;
    fiber.waits_for = barrier.generation + 1;
    if (++barrier.arrived == members) barrier = {0, barrier.generation + 1};
    yield();
}

void __syncthreads() { wait_at(block->all, block->threads); }
void __syncwarp() { wait_at(block->warps[threadIdx.x / 32], 32); }

// Every lane offers a value, and gets those of its whole warp.
const unsigned* exchange(unsigned value) {
    unsigned* offers = block->offers[block->fibers[threadIdx.x].exchanges++ % 2];
    offers[threadIdx.x] = value;
    __syncwarp();
    return offers + threadIdx.x / 32 * 32;
}

unsigned __shfl_sync(unsigned, unsigned value, unsigned lane) { return exchange(value)[lane % 32]; }

unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned* votes = exchange(vote);
    unsigned mask = 0;
    for (unsigned lane = 0; lane < 32; lane++) mask |= votes[lane] << lane;
    return mask;
}

bool __syncthreads_or(bool vote) {
    thread_local bool any;
    any = false;
    __syncthreads();
    any |= vote;
    __syncthreads();
    const bool result = any;
    __syncthreads();
    return result;
}

unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) { return (low | (unsigned long long)high << 32) >> bits % 32; }
int __ffs(unsigned word) { return __builtin_ffs(word); }
int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
int __popcll(unsigned long long word) { return __builtin_popcountll(word); }
unsigned __brev(unsigned word) {
    word = (word & 0x55555555) << 1 | (word >> 1 & 0x55555555);
    word = (word & 0x33333333) << 2 | (word >> 2 & 0x33333333);
    return __builtin_bswap32((word & 0x0F0F0F0F) << 4 | (word >> 4 & 0x0F0F0F0F));
}
float __log2f(float value) { return __builtin_log2f(value); }
int __ffsll(unsigned long long word) { return __builtin_ffsll(word); }
// Lanes run on several host threads and share the filter.
void atomicOr(unsigned long long* at, unsigned long long bits) { __atomic_fetch_or(at, bits, __ATOMIC_RELAXED); }
void atomicOr(unsigned* at, unsigned bits) { *at |= bits; }
unsigned atomicAdd(unsigned* at, unsigned more) { return (*at += more) - more; }
void atomicMin(unsigned* at, unsigned value) { *at = std::min(*at, value); }
unsigned long long atomicMin(unsigned long long* at, unsigned long long value) { return std::exchange(*at, std::min(*at, value)); }
void atomicMax(unsigned* at, unsigned value) { *at = std::max(*at, value); }
unsigned min(unsigned one, unsigned other) { return std::min(one, other); }
unsigned max(unsigned one, unsigned other) { return std::max(one, other); }

unsigned long long now_nanos() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }
void __nanosleep(unsigned nanos) { std::this_thread::sleep_for(std::chrono::nanoseconds(nanos)); }

thread_local bool has_trapped;
void __trap() { has_trapped = true; }

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

void fiber_main() {
    for (;;) {
        yield();
        const unsigned long long* a = block->arguments;
        block->kernel(a[0], a[1], a[2], a[3], a[4]);
        block->fibers[threadIdx.x].is_done = true;
    }
}

// swapcontext makes a system call, so it only starts a fiber; longjmp does every later switch.
void start_fiber(Fiber& fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack, 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(block->scheduler)) setcontext(&context);
}

void resume(Fiber& fiber) {
    if (!_setjmp(block->scheduler)) _longjmp(fiber.resume, 1);
}

// Runs one warp as far as it can go alone. Odd blocks run backwards, so that a missing barrier shows.
bool advance_warp(unsigned warp) {
    bool has_moved = false;
    for (bool is_moving = true; is_moving; has_moved |= is_moving) {
        is_moving = false;
        for (unsigned lane = 0; lane < 32; lane++) {
            threadIdx.x = 32 * warp + (blockIdx.x % 2 ? 31 - lane : lane);
            Fiber& fiber = block->fibers[threadIdx.x];
            if (threadIdx.x >= block->threads || fiber.is_done) continue;
            if (fiber.waits_at && fiber.waits_at->generation < fiber.waits_for) continue;
            resume(fiber);
            is_moving = true;
        }
    }
    return has_moved;
}

// False if some threads wait at a barrier that the others never reach.
bool run_block() {
    const unsigned warps = (block->threads + 31) / 32;
    block->all = {};
    std::fill_n(block->warps, warps, Barrier{});
    for (unsigned thread = 0; thread < block->threads; thread++) {
        Fiber& fiber = block->fibers[thread];
        fiber.is_done = false;
        fiber.exchanges = 0;
        fiber.waits_at = nullptr;
    }
    for (bool is_moving = true; is_moving;) {
        is_moving = false;
        for (unsigned warp = 0; warp < warps; warp++) is_moving |= advance_warp(blockIdx.x % 2 ? warps - 1 - warp : warp);
    }
    return std::all_of(block->fibers, block->fibers + block->threads, [](const Fiber& fiber) { return fiber.is_done; });
}

}  // namespace

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local
#include "../quern.cu"

// False if the kernel trapped.
extern "C" bool shim_launch(Kernel kernel, unsigned blocks, unsigned threads, const unsigned long long* arguments) {
    if (!block) {
        block.reset(new Block);
        for (threadIdx.x = 0; threadIdx.x < MAX_THREADS; threadIdx.x++) start_fiber(block->fibers[threadIdx.x]);
    }
    block->kernel = kernel;
    block->arguments = arguments;
    block->threads = threads;
    has_trapped = false;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        if (run_block()) continue;
        std::fputs("a kernel's threads wait at different barriers\n", stderr);
        std::abort();
    }
    return !has_trapped;
}
