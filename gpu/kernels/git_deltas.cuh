// Measures and writes Git's deltas. The git crate's `format::differ` is the reference, and makes the same bytes.
//
// A block indexes one base. A warp takes one pair: in each round a lane probes one position of the target, and the
// warp then follows the best match to its ends together. It is bound by the latency of memory, which many pairs hide.
#pragma once
#include "git_objects.cuh"
#include "zstd_match.cuh"

constexpr u32 INDEX_THREADS = 256;
constexpr u32 MEASURE_THREADS = 128;
constexpr u32 INDEX_STRIDE = 8;
constexpr u32 ADVANCE_PARTS = 4;
constexpr u32 HASHED_BYTES = 12;
constexpr u32 DELTA_PROBE_BYTES = 64;
constexpr u32 MAX_INSERT_BYTES = 0x7F;

struct Pair {
    u32 target;
    u32 base;
    u32 bytes;
};

struct StreamTask {
    Pair pair;
    u32 plain;
    u32 stream;
    u32 stream_bytes;
};

__device__ __forceinline__ u32 index_slot(const u8* window, u32 slots) {
    const u64 mixed = (load_unaligned(window) * 0x9E3779B185EBCA87 + load_unaligned(window + HASHED_BYTES - 8)) * 0xC2B2AE3D27D4EB4F;
    return (mixed >> 32) * slots >> 32;
}

extern "C" __global__ void __launch_bounds__(INDEX_THREADS) index_objects(u8* memory, const GitObject* objects, const u32* which) {
    const GitObject object = objects[which[blockIdx.x]];
    u32* index = (u32*)(memory + object.companion);
    for (u32 slot = threadIdx.x; slot < object.index_slots; slot += INDEX_THREADS) index[slot] = NONE;
    __syncthreads();
    for (u32 at = INDEX_STRIDE * threadIdx.x; at + HASHED_BYTES <= object.size; at += INDEX_STRIDE * INDEX_THREADS) {
        atomicMin(index + index_slot(memory + object.start + at, object.index_slots), at);
    }
}

// All lanes hold the same. Without `out` it only counts, and it never writes past `room`.
struct DeltaSink {
    u8* out;
    u32 room;
    u32 size;

    __device__ __forceinline__ void put(u64 bytes, u32 count) {
        const u32 lane = threadIdx.x % WARP;
        if (out && lane < count && size + count <= room) out[size + lane] = bytes >> 8 * lane;
        size += count;
    }

    __device__ __forceinline__ void number(u32 value) {
        for (; value >= 0x80; value >>= 7) put((value & 0x7F) | 0x80, 1);
        put(value, 1);
    }

    __device__ __forceinline__ void insert(const u8* bytes, u32 count) {
        const u32 total = count + (count + MAX_INSERT_BYTES - 1) / MAX_INSERT_BYTES;
        for (u32 at = threadIdx.x % WARP; out && size + total <= room && at < total; at += WARP) {
            const u32 before = at / (MAX_INSERT_BYTES + 1) * MAX_INSERT_BYTES, place = at % (MAX_INSERT_BYTES + 1);
            out[size + at] = place ? bytes[before + place - 1] : min(count - before, MAX_INSERT_BYTES);
        }
        size += total;
    }

    __device__ __forceinline__ void copy(u32 start, u32 length) {
        const u64 fields = start | (u64)length << 32;
        u64 step = 0x80;
        u32 used = 1;
#pragma unroll
        for (u32 byte = 0; byte < 7; byte++) {
            const u64 value = fields >> 8 * byte & 0xFF;
            if (value) step |= 1 << byte | value << 8 * used++;
        }
        put(step, used);
    }
};

__device__ __forceinline__ u32 probe(const u8* one, const u8* other, u32 limit) {
    u32 length = 0;
    for (u32 equal = 8; equal == 8 && length < limit; length += equal) equal = equal_bytes(load_unaligned(one + length), load_unaligned(other + length));
    return min(length, limit);
}

// Each lane takes so many words a step, since most of the time goes into long matches.
constexpr u32 WORDS_AHEAD = 4;

__device__ __forceinline__ u32 length_ahead(const u8* one, const u8* other, u32 limit) {
    for (u32 known = 0;; known += 8 * WARP * WORDS_AHEAD) {
        u32 equal[WORDS_AHEAD];
#pragma unroll
        for (u32 i = 0; i < WORDS_AHEAD; i++) {
            const u32 at = known + 8 * (i * WARP + threadIdx.x % WARP);
            equal[i] = at < limit ? equal_bytes(load_unaligned(one + at), load_unaligned(other + at)) : 0;
        }
#pragma unroll
        for (u32 i = 0; i < WORDS_AHEAD; i++) {
            const u32 ends = __ballot_sync(ALL_LANES, equal[i] < 8);
            if (ends) return min(limit, known + 8 * (i * WARP + lowest_bit(ends)) + __shfl_sync(ALL_LANES, equal[i], lowest_bit(ends)));
        }
    }
}

__device__ __forceinline__ u32 length_before(const u8* one, const u8* other, u32 limit) {
    for (u32 known = 0; known < limit; known += WARP) {
        const u32 back = known + threadIdx.x % WARP + 1;
        const u32 ends = __ballot_sync(ALL_LANES, back > limit || *(one - back) != *(other - back));
        if (ends) return known + lowest_bit(ends);
    }
    return limit;
}

// The delta's size, or NONE past the pair's limit.
__device__ __forceinline__ u32 encode_delta(const u8* memory, const GitObject* objects, const Pair& pair, u8* out) {
    const u8 *target = memory + objects[pair.target].start, *base = memory + objects[pair.base].start;
    const u32 size = objects[pair.target].size, base_size = objects[pair.base].size, slots = objects[pair.base].index_slots;
    const u32* index = (const u32*)(memory + objects[pair.base].companion);
    DeltaSink sink = {out, pair.bytes, 0};
    sink.number(base_size);
    sink.number(size);
    u32 done = 0, base_done = 0;
    for (u32 round = 0; round + HASHED_BYTES <= size;) {
        const u32 spent = max(sink.size + round - done, WARP) - WARP, beyond_advance = spent - min(spent, pair.bytes / ADVANCE_PARTS);
        if (!out && (spent > pair.bytes || (u64)beyond_advance * size > (u64)pair.bytes * round)) return NONE;
        const u32 own = round + threadIdx.x % WARP;
        u32 longest = HASHED_BYTES - 1, source = NONE;
        if (own + HASHED_BYTES <= size) {
            const u32 candidates[2] = {own - done + base_done, index[index_slot(target + own, slots)]};
#pragma unroll
            for (u32 i = 0; i < 2; i++) {
                const u32 from = candidates[i];
                const u32 length = from < base_size ? probe(target + own, base + from, min(min(size - own, base_size - from), DELTA_PROBE_BYTES)) : 0;
                if (length > longest) longest = length, source = from;
            }
        }
        u32 takers = __ballot_sync(ALL_LANES, source != NONE);
        if (!takers) {
            round += WARP;
            continue;
        }
#pragma unroll
        for (u32 bit = DELTA_PROBE_BYTES; bit; bit /= 2) {
            const u32 longer = takers & __ballot_sync(ALL_LANES, longest & bit);
            if (longer) takers = longer;
        }
        const u32 at = round + lowest_bit(takers), from = __shfl_sync(ALL_LANES, source, lowest_bit(takers));
        const u32 ahead = length_ahead(target + at, base + from, min(size - at, base_size - from));
        const u32 behind = length_before(target + at, base + from, min(at - done, from));
        sink.insert(target + done, at - behind - done);
        sink.copy(from - behind, behind + ahead);
        round = done = at + ahead, base_done = from + ahead;
    }
    sink.insert(target + done, size - done);
    return sink.size <= pair.bytes ? sink.size : NONE;
}

extern "C" __global__ void __launch_bounds__(MEASURE_THREADS) measure_deltas(const u8* memory, const GitObject* objects, Pair* pairs, u64 count) {
    const u32 number = blockIdx.x * (MEASURE_THREADS / WARP) + threadIdx.x / WARP;
    if (number >= count) return;
    const Pair pair = pairs[number];
    const u32 bytes = encode_delta(memory, objects, pair, nullptr);
    __syncwarp();
    if (threadIdx.x % WARP == 0) pairs[number].bytes = bytes;
}

extern "C" __global__ void __launch_bounds__(WARP) write_deltas(u8* memory, const GitObject* objects, StreamTask* tasks) {
    const StreamTask task = tasks[blockIdx.x];
    if (task.pair.base == NONE) return copy_together<WARP>(memory + task.plain, memory + objects[task.pair.target].start, task.pair.bytes);
    const u32 bytes = encode_delta(memory, objects, task.pair, memory + task.plain);
    __syncwarp();
    if (threadIdx.x == 0) tasks[blockIdx.x].pair.bytes = bytes;
}
