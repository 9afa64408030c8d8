// LZ4 compression with a whole block of threads on one chunk, so that a small batch is quick too.
//
// 1. find_matches: the block sweeps the chunk in waves, a thread on each position, through one hash
//    table in shared memory. Every position learns the distance of one match.
// 2. parse_part: each warp takes one part of the chunk and greedily turns matches into sequences.
//    Matches reach back across parts, so the split costs a few bytes each.
// 3. join_parts: the block writes one standard LZ4 block, in which a part's first sequence takes
//    over the literals that the parts before it left.
//
// Step 2 is the longest. It is bound by instruction issue and by one cache miss for each sequence.
#pragma once
#include "lz4_format.cuh"

constexpr u32 TABLE_BITS = 13;
constexpr u32 MIN_PART_BYTES = 512;

// A part's sequences, less the first one's token and literals.
struct Part {
    u32 first_match_at;
    u32 first_match;  // 0 if the part has no match
    u32 end;          // of its last match
    u32 bytes;
};

__device__ __forceinline__ u32 table_slot(u64 bytes) {
    // Five bytes: four-byte matches save next to nothing and push longer ones out of the table.
    return ((u32)bytes * 0x9E3779B1u + ((u32)(bytes >> 32) & 0xFF) * 0x85EBCA6Bu) >> (32 - TABLE_BITS);
}

// How many of `bytes`, which lie at `at`, also lie at `earlier`.
__device__ __forceinline__ u32 shared_bytes(const u8* chunk, u32 at, u32 earlier, u64 bytes) {
    if (earlier >= at || at - earlier > MAX_DISTANCE) return 0;
    const u64 difference = bytes ^ load_unaligned(chunk + earlier);
    return difference ? (__ffsll(difference) - 1) / 8 : 8;
}

__device__ __forceinline__ void find_matches(const u8* chunk, u32 starts, u32* table, u16* distances) {
    // An entry is a position with its place in the wave reversed. The greatest is then the first
    // position of the latest wave, whatever order the threads run in.
    constexpr u32 REVERSE = PACK_THREADS - 1;
    for (u32 i = threadIdx.x; i < 1 << TABLE_BITS; i += PACK_THREADS) table[i] = 0;
    __syncthreads();
    for (u32 wave = 0; wave < starts; wave += PACK_THREADS) {
        const u32 at = wave + threadIdx.x;
        const u64 bytes = at < starts ? load_unaligned(chunk + at) : 0;
        u32* entry = table + table_slot(bytes);
        const u32 far = *entry ^ REVERSE;
        __syncthreads();
        if (at < starts) atomicMax(entry, at ^ REVERSE);
        __syncthreads();
        if (at >= starts) continue;
        const u32 near = *entry ^ REVERSE;
        const u32 far_bytes = shared_bytes(chunk, at, far, bytes), near_bytes = shared_bytes(chunk, at, near, bytes);
        distances[at] = max(far_bytes, near_bytes) < MIN_MATCH ? 0 : at - (near_bytes >= far_bytes ? near : far);
    }
    __syncthreads();
}

__device__ __forceinline__ u32 length_bytes(u32 length) {
    return length < FULL_NIBBLE ? 0 : (length - FULL_NIBBLE) / 255 + 1;
}

// The writers below are called by `team` threads together, and return the end of what they wrote.
__device__ __forceinline__ u8* write_length(u8* out, u32 length, u32 rank, u32 team) {
    if (length < FULL_NIBBLE) return out;
    const u32 count = length_bytes(length);
#pragma unroll 1
    for (u32 i = rank; i < count; i += team) out[i] = i + 1 < count ? 255 : (length - FULL_NIBBLE) % 255;
    return out + count;
}

__device__ __forceinline__ u8* write_bytes(u8* out, const u8* from, u32 count, u32 rank, u32 team) {
#pragma unroll 1
    for (u32 i = rank; i < count; i += team) out[i] = from[i];
    return out + count;
}

__device__ __forceinline__ u8* write_literals(u8* out, const u8* from, u32 count, u32 match, u32 rank, u32 team) {
    if (rank == 0) *out = min(count, FULL_NIBBLE) << 4 | min(match - MIN_MATCH, FULL_NIBBLE);
    return write_bytes(write_length(out + 1, count, rank, team), from, count, rank, team);
}

// The warp compares 32 bytes at a time.
__device__ __forceinline__ u32 match_length(const u8* chunk, u32 start, u32 distance, u32 limit, u32 lane) {
    for (u32 length = MIN_MATCH;; length += WARP) {
        const u32 at = start + length + lane;
        const u32 misses = __ballot_sync(ALL_LANES, at >= limit || chunk[at] != chunk[at - distance]);
        if (misses) return length + lowest_bit(misses);
    }
}

// Matches start in [from, starts) and end by `limit`.
__device__ __forceinline__ Part parse_part(const u8* chunk, const u16* distances, u32 from, u32 starts, u32 limit, u8* sequences) {
    const u32 lane = threadIdx.x % WARP;
    Part part = {0, 0, 0, 0};
    u8* out = sequences;
    for (u32 window = from; window < starts; window = max(window + WARP, part.end)) {
        const u32 offered = window + lane < starts ? distances[window + lane] : 0;
        for (u32 hits = __ballot_sync(ALL_LANES, offered != 0); hits;) {
            const u32 first = lowest_bit(hits), start = window + first;
            const u32 distance = __shfl_sync(ALL_LANES, offered, first);
            const u32 match = match_length(chunk, start, distance, limit, lane);
            if (part.first_match) {
                out = write_literals(out, chunk + part.end, start - part.end, match, lane, WARP);
            } else {
                part.first_match_at = start;
                part.first_match = match;
            }
            if (lane < 2) out[lane] = distance >> 8 * lane;
            out = write_length(out + 2, match - MIN_MATCH, lane, WARP);
            part.end = start + match;
            hits = first + match < WARP ? hits & ALL_LANES << (first + match) : 0;
        }
    }
    part.bytes = out - sequences;
    return part;
}

__device__ __forceinline__ u32 head_bytes(u32 literals) { return 1 + length_bytes(literals) + literals; }

// Returns the block's size, or 0 if it would be no smaller than the chunk.
__device__ __forceinline__ u32 join_parts(const u8* chunk, u32 size, const Part* parts, const u8* sequences, u32 stride, MarkedBlock* block) {
    __shared__ Mark marks[PARTS + 2];
    if (threadIdx.x == 0) {
        Mark mark = {0, 0};
        for (u32 i = 0; i < PARTS; i++) {
            marks[i] = mark;
            if (!parts[i].first_match) continue;
            mark = {mark.packed + head_bytes(parts[i].first_match_at - mark.plain) + parts[i].bytes, parts[i].end};
        }
        marks[PARTS] = mark;
        marks[PARTS + 1] = {mark.packed + head_bytes(size - mark.plain), size};
    }
    __syncthreads();
    if (marks[PARTS + 1].packed >= size) return 0;

    if (threadIdx.x < PARTS + 2) block->marks[threadIdx.x] = marks[threadIdx.x];
    for (u32 i = 0; i < PARTS; i++) {
        const Part part = parts[i];
        if (!part.first_match) continue;
        u8* out = write_literals(block->bytes() + marks[i].packed, chunk + marks[i].plain,
                                 part.first_match_at - marks[i].plain, part.first_match, threadIdx.x, PACK_THREADS);
        write_bytes(out, sequences + i * stride, part.bytes, threadIdx.x, PACK_THREADS);
    }
    const Mark last = marks[PARTS];
    write_literals(block->bytes() + last.packed, chunk + last.plain, size - last.plain, MIN_MATCH, threadIdx.x, PACK_THREADS);
    return marks[PARTS + 1].packed;
}

// Tasks lie in host memory, so one thread fetches the block's task for all.
__device__ __forceinline__ PackTask fetch_task(const PackTask* tasks) {
    __shared__ PackTask task;
    if (threadIdx.x == 0) task = tasks[blockIdx.x];
    __syncthreads();
    return task;
}

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
pack_chunks(const u8* batch, u8* scratch, PackTask* tasks, u32* output_bytes) {
    __shared__ u32 table[1 << TABLE_BITS];
    __shared__ Part parts[PARTS];
    const PackTask task = fetch_task(tasks);
    const u8* chunk = batch + task.start;
    u8* own_scratch = scratch + task.scratch;
    if (blockIdx.x == 0 && threadIdx.x == 0) *output_bytes = 0;

    u32 packed_size = 0;
    if (task.size > START_MARGIN) {
        const u32 starts = task.size - START_MARGIN + 1;
        find_matches(chunk, starts, table, (u16*)own_scratch);

        const u32 part_bytes = max(MIN_PART_BYTES, (task.size + PARTS - 1) / PARTS);
        // Long runs of literals make sequences a little longer than their bytes.
        const u32 stride = part_bytes + part_bytes / 128 + 16;
        const u32 warp = threadIdx.x / WARP, from = warp * part_bytes, to = from + part_bytes;
        u8* sequences = own_scratch + 2 * task.room;
        const Part part = parse_part(chunk, (const u16*)own_scratch, from, min(starts, to - MIN_MATCH + 1),
                                     min(task.size - END_MARGIN, to), sequences + warp * stride);
        if (threadIdx.x % WARP == 0) parts[warp] = part;
        __syncthreads();
        packed_size = join_parts(chunk, task.size, parts, sequences, stride, (MarkedBlock*)own_scratch);
    }
    if (threadIdx.x == 0) tasks[blockIdx.x].packed_size = packed_size;
}
