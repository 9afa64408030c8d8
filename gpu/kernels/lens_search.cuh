// What a repack looks for in a chunk that may need a lens: its first deflate block, and its marks.
//
// A block takes one chunk. `find_blocks` has a thread on each byte, and the few bits that pass a quick test are
// parsed in full by their warp, which bounds it. `find_marks` gives each thread a strip, and is
// bound by its loads.
#pragma once
#include "deflate_format.cuh"

constexpr u32 SEARCH_THREADS = 256;
constexpr u32 MAX_MARKS = 48;
constexpr u64 MARK_SCRAMBLER = 0x9E3779B185EBCA87;
constexpr u32 MARK_SHIFT = 52;
constexpr u32 VIEW_WINDOW_BYTES = 32;
constexpr u32 SIGNS = 48;

// `width` is that of floats, or 0 for a view.
struct SearchTask {
    u32 start;
    u32 size;
    u32 width;
    u32 lead;
    u32 found;
};

__device__ __forceinline__ bool may_be_block(const u8* chunk, u32 bit, u32 first) {
    if ((first & 7) != 4 || (first >> 3 & 31) > 29 || (first >> 8 & 31) > 29) return false;
    u32 taken = 0;
    for (u64 lengths = peek_bits(chunk, bit + 17) & ((1ull << 3 * ((first >> 13 & 15) + 4)) - 1); lengths; lengths >>= 3) {
        taken += 128 >> (lengths & 7) & 127;
    }
    return taken == 128;
}

// Finds the first bit at which a block begins that has complete codes of its own and is not a stream's last.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS) find_blocks(const u8* memory, SearchTask* tasks) {
    __shared__ BlockHeader headers[SEARCH_THREADS / WARP];
    __shared__ u32 least;
    const SearchTask task = tasks[blockIdx.x];
    const u8* chunk = memory + task.start;
    BlockHeader& header = headers[threadIdx.x / WARP];
    constexpr u32 ROUND_BYTES = 8 * SEARCH_THREADS;
    if (threadIdx.x == 0) least = NONE;
    bool has_found = false;
    for (u32 round = 0; round < task.size && !__syncthreads_or(has_found); round += ROUND_BYTES) {
        for (u32 at = round + threadIdx.x; at < round + ROUND_BYTES; at += SEARCH_THREADS) {
            const u32 word = at < task.size ? load_unaligned(chunk + at) : 0;
            u32 candidates = 0;
            for (u32 bit = 0; bit < 8; bit++) candidates |= may_be_block(chunk, 8 * at + bit, word >> bit) << bit;
            for (u32 lanes = __ballot_sync(ALL_LANES, candidates); lanes; lanes &= lanes - 1) {
                u32 bits = __shfl_sync(ALL_LANES, candidates, lowest_bit(lanes));
                for (; bits; bits &= bits - 1) {
                    const u32 bit = 8 * (at - threadIdx.x % WARP + lowest_bit(lanes)) + lowest_bit(bits);
                    header.parse(chunk, bit, 8 * task.size);
                    if (header.kind != DYNAMIC_BLOCK || header.literals.unused || header.distances.unused % (1 << 14)) continue;
                    if (threadIdx.x % WARP == 0) atomicMin(&least, bit);
                    has_found = true;
                }
            }
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) tasks[blockIdx.x].found = least;
}

struct Landmark {
    u64 key;
    u64 offset;
};

// As `lens::marks` defines them, in any order. Of too many it keeps any. `marks` is host memory.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS) find_marks(const u8* memory, SearchTask* tasks, Landmark* marks) {
    __shared__ u32 count;
    const SearchTask task = tasks[blockIdx.x];
    const u8* bytes = memory + task.start;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const auto keep = [&](u64 key, u32 offset) {
        const u32 index = atomicAdd(&count, 1u);
        if (index < MAX_MARKS) marks[blockIdx.x * MAX_MARKS + index] = {key, offset};
    };
    for (u32 at = threadIdx.x; !task.width && at + VIEW_WINDOW_BYTES <= task.size; at += SEARCH_THREADS) {
        if (load_unaligned(bytes + at) * MARK_SCRAMBLER >> MARK_SHIFT != 1) continue;
        u64 key = 0;
        for (u32 i = 0; i < VIEW_WINDOW_BYTES; i += 8) key = ((key << 29 | key >> 35) ^ load_unaligned(bytes + at + i)) * MARK_SCRAMBLER;
        keep(key, at);
    }
    if (task.width) {
        const u32 strip = task.size / task.width / SEARCH_THREADS + 1, first = threadIdx.x * strip;
        u64 signs = 0;
        for (u32 element = first - min(first, SIGNS); element < first + strip; element++) {
            const u32 at = (element + 1) * task.width - 1 - task.lead;
            if (at >= task.size) break;
            signs = (signs << 1 | bytes[at] >> 7) & ((1ull << SIGNS) - 1);
            const u64 key = signs * MARK_SCRAMBLER;
            if (key >> MARK_SHIFT == 2 && element >= max(first, SIGNS) && __popcll(signs) - SIGNS / 4 <= SIGNS / 2) keep(key, at);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) tasks[blockIdx.x].found = min(count, MAX_MARKS);
}
