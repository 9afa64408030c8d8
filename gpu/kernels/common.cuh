// What every kernel file uses.
//
// Every kernel argument is 64 bits wide, a pointer or a count, so that one launcher fits them all.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xFFFFFFFF;
constexpr u32 NONE = 0xFFFFFFFF;
constexpr u32 MIN_CHUNK_BYTES = 8 << 10;
constexpr u32 MAX_CHUNK_BYTES = 128 << 10;

// A run of bytes to hash: a chunk, or an aligned span of an object. Unused while `size` is 0.
struct Piece {
    u64 first_leaf;
    u32 start;
    u32 size;
    u32 is_root;
    u32 repeat_of;  // the batch's first chunk with the same id, or NONE
    u32 is_absent;  // from the filter of stored ids
    u32 unused;
    u32 hash[8];
};

__device__ __forceinline__ u32 lowest_bit(u32 mask) { return __ffs(mask) - 1; }

// Eight bytes at any address. It reads the three aligned words around them.
__device__ __forceinline__ u64 load_unaligned(const u8* at) {
    const u32 skew = (u64)at & 3;
    const u32* words = (const u32*)(at - skew);
    const u32 middle = words[1];
    return __funnelshift_r(words[0], middle, 8 * skew) | (u64)__funnelshift_r(middle, words[2], 8 * skew) << 32;
}

// The sum of `value` over this lane and those before it.
__device__ __forceinline__ u32 running_sum(u32 value) {
    for (u32 step = 1; step < WARP; step *= 2) {
        const u32 earlier = __shfl_sync(ALL_LANES, value, threadIdx.x - step);
        if (threadIdx.x % WARP >= step) value += earlier;
    }
    return value;
}

// The sum of the values of the threads before this one.
__device__ __forceinline__ u32 sum_before(u32 value) {
    __shared__ u32 warp_sums[WARP];
    u32 sum = running_sum(value);
    if (threadIdx.x % WARP == WARP - 1) warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / WARP; warp++) sum += warp_sums[warp];
    return sum - value;
}
