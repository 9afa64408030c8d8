// Every kernel, as one module. `make ptx` compiles it to quern.ptx, which the binary embeds.
#include "blake3.cuh"
#include "cut.cuh"
#include "dedup.cuh"
#include "deflate_view.cuh"
#include "git_deflate.cuh"
#include "lens_search.cuh"
#include "lz4_check.cuh"
#include "lz4_unpack.cuh"
#include "planes.cuh"
#include "sketch.cuh"
#include "zstd_match.cuh"
#include "zstd_pack.cuh"
#include "zstd_unpack.cuh"

// Fails as a faulty kernel or card does, for the drill `engine.fault_after_batches`.
extern "C" __global__ void fault() { __trap(); }

#ifdef __CUDA_ARCH__
__device__ u64 now_nanos() {
    u64 nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
    return nanos;
}
#endif

// Hangs as a card does, for the drill `engine.hang_after_batches`. Every thread keeps its place until
// `period_nanos` after the first one began. `started` must hold the largest number at first.
extern "C" __global__ void __launch_bounds__(1024) hang(u64* started, u64 period_nanos) {
    const u64 now = now_nanos();
    const u64 earlier = atomicMin(started, now);
    const u64 end = (earlier < now ? earlier : now) + period_nanos;
    while (now_nanos() < end) __nanosleep(1000000);
}
