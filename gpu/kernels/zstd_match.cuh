// Match finding for zstd, within a chunk and against its base.
//
// A block takes one chunk, and sweeps it in waves with a thread on each position. A thread enters its
// position in the hash chains, walks a few links back, and asks the base's table. Then the first warp
// parses the wave, 32 positions at a time: it adds the three recent distances as candidates, and puts
// a match off where a better one starts just after. Waves that one long match covers are skipped,
// which is most of a delta.
//
// It is bound by the latency of the parse, which takes one sequence after another.
#pragma once
#include "zstd_format.cuh"

constexpr u32 MATCH_THREADS = 256;
constexpr u32 HEAD_BITS = 13;
constexpr u32 CHAIN_LINKS = 6;
constexpr u32 BASE_STRIDE = 4;
// Scratch has room for one sequence in so many bytes.
constexpr u32 SHORTEST_MATCH = 4;
// Candidates are compared only this far. The chosen one is then measured in full.
constexpr u32 PROBE_BYTES = 32;
// A matched byte gains 4. These are the costs of a distance that is not recent, besides its bits, and of
// putting a match off by one byte.
constexpr u32 NEW_DISTANCE_COST = 4;
constexpr int WAIT_COST = 3;

// The chunk, and the base as if it lay just before it. No match runs from one into the other.
struct Window {
    const u8* chunk;
    u32 size;
    const u8* base_end;
    u32 base_size;

    __device__ const u8* source(u32 at, u32 distance) const { return distance <= at ? chunk + at - distance : base_end - (distance - at); }

    __device__ u32 room_ahead(u32 at, u32 distance) const {
        if (distance <= at) return size - at;
        return distance - at <= base_size ? min(size - at, distance - at) : 0;
    }

    __device__ u32 room_behind(u32 at, u32 distance) const { return distance <= at ? at - distance : base_size - (distance - at); }
};

struct Match {
    u32 length;
    u32 distance;
    int gain;  // about the bits that it saves; 0 for no match
};

__device__ __forceinline__ u32 equal_bytes(u64 one, u64 other) { return one == other ? 8 : (__ffsll(one ^ other) - 1) / 8; }

// `bytes` are those at `at`. `cost` is what the offset takes, in the units of the gain.
__device__ __forceinline__ void consider(Match& best, const Window& window, u32 at, u64 bytes, u32 distance, u32 cost) {
    const u32 limit = min(window.room_ahead(at, distance), PROBE_BYTES);
    if (limit < SHORTEST_MATCH) return;
    const u8* source = window.source(at, distance);
    u32 length = equal_bytes(bytes, load_unaligned(source));
    for (u32 compared = 8; length == compared && compared < limit; compared += 8) {
        length += equal_bytes(load_unaligned(window.chunk + at + compared), load_unaligned(source + compared));
    }
    length = min(length, limit);
    const int gain = 4 * length - cost;
    if (length >= SHORTEST_MATCH && gain > best.gain) best = {length, distance, gain};
}

__device__ __forceinline__ u32 distance_cost(u32 distance) { return highest_bit(distance + REPEATS) + NEW_DISTANCE_COST; }

__device__ __forceinline__ u32 head_slot(u64 bytes) { return (bytes << 24) * 0x9E3779B185EBCA87 >> (64 - HEAD_BITS); }
__device__ __forceinline__ u32 base_slot(u64 bytes, u32 slots) { return (bytes * 0x9E3779B185EBCA87 >> 32) * slots >> 32; }

// What the first warp carries from wave to wave. All its lanes hold the same.
struct Parse {
    u32 anchor;  // the end of the last match
    u32 recent[REPEATS];
    u32 count;
    Fields* sequences;

    __device__ void append(u32 start, u32 length, u32 distance) {
        const u32 literals = start - anchor;
        // Without literals the most recent distance cannot be meant, so the others move up.
        const u32 shift = literals == 0;
        u32 offset = distance + REPEATS;
        if (distance == recent[2]) offset = 3 - shift;
        if (distance == recent[1]) offset = 2 - shift;
        if (distance == recent[0] && !shift) offset = 1;
        if (offset + shift > 2) recent[2] = recent[1];
        if (offset + shift > 1) recent[1] = recent[0];
        recent[0] = distance;
        if (threadIdx.x == 0) sequences[count] = Fields::of(literals, offset, length);
        count++;
        anchor = start + length;
    }
};

__device__ __forceinline__ u32 full_length(const Window& window, u32 start, u32 distance, u32 known) {
    const u32 limit = window.room_ahead(start, distance);
    const u8* source = window.source(start, distance);
    for (;; known += 8 * WARP) {
        const u32 at = known + 8 * threadIdx.x;
        const u32 equal = at < limit ? equal_bytes(load_unaligned(window.chunk + start + at), load_unaligned(source + at)) : 0;
        const u32 ends = __ballot_sync(ALL_LANES, equal < 8);
        if (ends) return min(limit, __shfl_sync(ALL_LANES, at + equal, lowest_bit(ends)));
    }
}

// How many of the `literals` before a match belong to it.
__device__ __forceinline__ u32 length_behind(const Window& window, u32 start, u32 distance, u32 literals) {
    const u32 limit = min(literals, window.room_behind(start, distance));
    const u8* source = window.source(start, distance);
    for (u32 known = 0; known < limit; known += WARP) {
        const u32 back = known + threadIdx.x + 1;
        const u32 ends = __ballot_sync(ALL_LANES, back > limit || *(window.chunk + start - back) != *(source - back));
        if (ends) return known + lowest_bit(ends);
    }
    return limit;
}

__device__ __forceinline__ void parse_wave(Parse& parse, const Window& window, u32 wave, const Match* found) {
    const u32 lane = threadIdx.x, end = min(window.size, wave + MATCH_THREADS);
    for (u32 from = max(wave, parse.anchor); from < end;) {
        const u32 at = from + lane;
        Match best = {};
        if (at < end) {
            best = found[at - wave];
            const u64 bytes = load_unaligned(window.chunk + at);
#pragma unroll
            for (u32 i = 0; i < REPEATS; i++) consider(best, window, at, bytes, parse.recent[i], i);
        }
        const int next_gain = __shfl_sync(ALL_LANES, best.gain, min(lane + 1, WARP - 1));
        const int later_gain = __shfl_sync(ALL_LANES, best.gain, min(lane + 2, WARP - 1));
        const u32 takers = __ballot_sync(ALL_LANES, best.gain > 0 && next_gain <= best.gain + WAIT_COST && later_gain <= best.gain + 2 * WAIT_COST);
        if (!takers) {
            from += WARP;
            continue;
        }
        const u32 taker = lowest_bit(takers), start = from + taker;
        const u32 taken = __shfl_sync(ALL_LANES, best.distance << 8 | best.length, taker), distance = taken >> 8;
        const u32 length = (taken & 0xFF) < PROBE_BYTES ? taken & 0xFF : full_length(window, start, distance, PROBE_BYTES);
        const u32 behind = length_behind(window, start, distance, start - parse.anchor);
        parse.append(start - behind, length + behind, distance);
        from = parse.anchor;
    }
}

extern "C" __global__ void __launch_bounds__(MATCH_THREADS, 4) find_sequences(u8* memory, EncodeTask* tasks) {
    // A head is one more than a position with its place in the wave reversed. The greatest is then the
    // first position of the latest wave, whatever order the threads run in.
    constexpr u32 REVERSE = MATCH_THREADS - 1;
    __shared__ u32 heads[1 << HEAD_BITS];
    __shared__ Match found[MATCH_THREADS];
    __shared__ u32 parsed_to;
    const EncodeTask task = tasks[blockIdx.x];
    if (task.skips_matches) return;
    const Window window = {memory + task.start, task.size, memory + task.base + task.base_size, task.base_size};
    u16* links = (u16*)(memory + task.scratch);
    u32* base_table = (u32*)(memory + task.base_table);
    const u32 base_slots = task.base_size / BASE_STRIDE;

    for (u32 i = threadIdx.x; i < 1 << HEAD_BITS; i += MATCH_THREADS) heads[i] = 0;
    for (u32 i = threadIdx.x; i < base_slots; i += MATCH_THREADS) base_table[i] = 0;
    __syncthreads();
    // An entry is how far before the base's end its bytes lie.
    for (u32 back = 8 + BASE_STRIDE * threadIdx.x; back <= task.base_size; back += BASE_STRIDE * MATCH_THREADS) {
        atomicMax(base_table + base_slot(load_unaligned(window.base_end - back), base_slots), back);
    }

    Parse parse = {0, {1, 4, 8}, 0, (Fields*)(memory + task.scratch + task.room)};
    for (u32 wave = 0; wave < task.size; wave = max(wave + MATCH_THREADS, parsed_to & ~REVERSE)) {
        const u32 at = wave + threadIdx.x;
        const bool is_inside = at + 5 <= task.size;
        const u64 bytes = is_inside ? load_unaligned(window.chunk + at) : 0;
        u32* head = heads + head_slot(bytes);
        const u32 earlier_head = *head;
        __syncthreads();
        if (is_inside) atomicMax(head, (at ^ REVERSE) + 1);
        __syncthreads();

        Match best = {};
        if (is_inside) {
            const u32 near = at - ((*head - 1) ^ REVERSE);
            u32 distance = earlier_head ? at - ((earlier_head - 1) ^ REVERSE) : 0;
            links[at] = distance <= 0xFFFF ? distance : 0;
            if (near) consider(best, window, at, bytes, near, distance_cost(near));
            for (u32 i = 0; i < CHAIN_LINKS && distance && best.length < PROBE_BYTES; i++) {
                const u32 link = links[at - distance];
                consider(best, window, at, bytes, distance, distance_cost(distance));
                distance = link ? distance + link : 0;
            }
            const u32 back = base_slots ? base_table[base_slot(bytes, base_slots)] : 0;
            // A match in the base tends to last, and to make its distance a recent one.
            if (back) consider(best, window, at, bytes, at + back, NEW_DISTANCE_COST);
        }
        found[threadIdx.x] = best;
        __syncthreads();
        if (threadIdx.x < WARP) parse_wave(parse, window, wave, found);
        if (threadIdx.x == 0) parsed_to = parse.anchor;
        __syncthreads();
    }
    if (threadIdx.x == 0) tasks[blockIdx.x].sequences = parse.count;
}
