// Decodes stored LZ4 bodies, which may be damaged, with a whole block of threads on each.
//
// A round takes as many sequences as there are threads. Both of the format's serial chains are cut by doubling:
// 1. Every byte of a window is read as if a sequence began there. Thread k then leaps over k of them.
// 2. Every byte of the output learns its source. While that is a byte of the same pass, it takes that one's source.
//
// It is bound by instruction issue, at about a hundred for each byte of output.
#pragma once
#include "lz4_format.cuh"

constexpr u32 UNPACK_THREADS = 256;
// Most windows of this size have a sequence for each thread.
constexpr u32 LEAP_BYTES = 6 * UNPACK_THREADS;
constexpr u32 PASS_SHARE = 16;
constexpr u32 PASS_BYTES = PASS_SHARE * UNPACK_THREADS;

// Where the LZ4 body of the piece with the same index lies. Raw bodies have a size of 0.
struct Body {
    u32 start;
    u32 size;
};

// A round's sequences. Positions are the chunk's, and sources are places in the batch.
struct Round {
    u32 begins[UNPACK_THREADS];  // NONE past the last one
    struct alignas(16) {
        u32 match_at;
        u32 literal_shift;  // from a position to its source
        u32 match_shift;
        u32 end;
    } spans[UNPACK_THREADS];
    u32 nexts[UNPACK_THREADS];  // in the body; NONE after its last sequence

    __device__ __forceinline__ u32 sequence_at(u32 position) const {
        u32 index = 0;
#pragma unroll
        for (u32 step = UNPACK_THREADS / 2; step; step /= 2) index += begins[index + step] <= position ? step : 0;
        return index;
    }

    __device__ __forceinline__ u32 source_of(u32 position) const {
        const auto span = spans[sequence_at(position)];
        return position + (position < span.match_at ? span.literal_shift : span.match_shift);
    }
};

// Where this thread's sequence begins in a window that begins with one, or LEAP_BYTES if it does not.
__device__ __forceinline__ u32 find_own_sequence(const u8* window, u32 bytes) {
    __shared__ u16 leaps[2][LEAP_BYTES + 1];
    for (u32 from = threadIdx.x; from <= LEAP_BYTES; from += UNPACK_THREADS) {
        Sequence sequence;
        u32 at = from;
        leaps[0][from] = read_sequence(window, bytes, at, sequence) && at < bytes ? at : LEAP_BYTES;
    }
    leaps[1][LEAP_BYTES - threadIdx.x] = LEAP_BYTES;
    for (u32 bit = 0, start = 0;; bit++) {
        __syncthreads();
        const u16* leap = leaps[bit % 2];
        if (threadIdx.x >> bit & 1) start = leap[start];
        if (2 << bit == UNPACK_THREADS) return start;
        u16 doubled[LEAP_BYTES / UNPACK_THREADS];
#pragma unroll
        for (u32 i = 0; i < LEAP_BYTES / UNPACK_THREADS; i++) doubled[i] = leap[leap[i * UNPACK_THREADS + threadIdx.x]];
#pragma unroll
        for (u32 i = 0; i < LEAP_BYTES / UNPACK_THREADS; i++) leaps[1 - bit % 2][i * UNPACK_THREADS + threadIdx.x] = doubled[i];
    }
}

// Makes `count` bytes from position `first` of the chunk that lies at `chunk`.
__device__ __forceinline__ void make_bytes(u8* batch, const Round& round, u32 chunk, u32 first, u32 count) {
    __shared__ u32 sources[PASS_BYTES];
    const u32 base = chunk + first;
    u32 own[PASS_SHARE];
#pragma unroll
    for (u32 i = 0, at = threadIdx.x; i < PASS_SHARE; i++, at += UNPACK_THREADS) own[i] = at < count ? round.source_of(first + at) : NONE;
    bool is_pending;
    do {
#pragma unroll
        for (u32 i = 0; i < PASS_SHARE; i++) sources[i * UNPACK_THREADS + threadIdx.x] = own[i];
        __syncthreads();
        is_pending = false;
#pragma unroll
        for (u32 i = 0; i < PASS_SHARE; i++) {
            if (own[i] - base < count) own[i] = sources[own[i] - base];
            is_pending |= own[i] - base < count;
        }
    } while (__syncthreads_or(is_pending));
    // All loads come first, since the compiler cannot know that no store is among their sources.
    u8 bytes[PASS_SHARE];
#pragma unroll
    for (u32 i = 0; i < PASS_SHARE; i++) bytes[i] = own[i] == NONE ? 0 : batch[own[i]];
#pragma unroll
    for (u32 i = 0; i < PASS_SHARE; i++) {
        if (own[i] != NONE) batch[base + i * UNPACK_THREADS + threadIdx.x] = bytes[i];
    }
}

// A piece whose body does not decode becomes unused.
extern "C" __global__ void __launch_bounds__(UNPACK_THREADS, 4) unpack_bodies(u8* batch, const Body* bodies, Piece* pieces) {
    __shared__ Round round;
    const Body body = bodies[blockIdx.x];
    if (body.size == 0) return;
    const u32 chunk = pieces[blockIdx.x].start, size = pieces[blockIdx.x].size;
    const u8* block = batch + body.start;

    for (u32 window = 0, made = 0; window != NONE;) {
        const u32 start = find_own_sequence(block + window, min(LEAP_BYTES, body.size - window));
        Sequence sequence = {};
        u32 at = window + start;
        const bool is_used = start < LEAP_BYTES, is_read = is_used && read_sequence(block, body.size, at, sequence);
        const u32 length = is_read ? sequence.literals + sequence.match : 0, begin = made + sum_before(length);
        round.begins[threadIdx.x] = is_used ? begin : NONE;
        round.spans[threadIdx.x] = {begin + sequence.literals, body.start + sequence.literals_at - begin, chunk - sequence.distance, begin + length};
        round.nexts[threadIdx.x] = sequence.match ? at : NONE;
        if (__syncthreads_or(is_used && !(is_read && may_begin_at(sequence, begin, size)))) {
            if (threadIdx.x == 0) pieces[blockIdx.x].size = 0;
            return;
        }
        const u32 last = round.sequence_at(NONE - 1), end = round.spans[last].end;
        for (; made < end; made += min(PASS_BYTES, end - made)) make_bytes(batch, round, chunk, made, min(PASS_BYTES, end - made));
        window = round.nexts[last];
    }
}
