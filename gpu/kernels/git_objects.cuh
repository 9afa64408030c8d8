// Makes Git objects from whole bytes or from deltas, each between the header and the padding that its hash needs.
//
// A block takes one object, and a round takes as many of its delta's steps as there are threads. One thread finds where
// they begin. Each then reads its own step and copies its ragged ends, and all share the whole words between those.
// The host has checked the steps. It is bound by the latency of memory for the largest object of each depth.
#pragma once
#include "common.cuh"

constexpr u32 MAKE_THREADS = 256;
constexpr u32 WORDS_IN_FLIGHT = 8;
constexpr u32 HASH_BLOCK_BYTES = 64;

struct GitObject {
    u32 start;
    u32 size;
    u32 kind;
    u32 base;
    u32 recipe;
    u32 recipe_bytes;
    u32 companion;
    u32 index_slots;

    // Of the header, the bytes and the padding.
    __device__ u32 first() const { return start / HASH_BLOCK_BYTES * HASH_BLOCK_BYTES; }
    __device__ u32 blocks() const { return (companion - first()) / HASH_BLOCK_BYTES; }
};

__constant__ const char KIND_NAMES[4][8] = {"commit ", "tree ", "blob ", "tag "};

template <u32 THREADS>
__device__ __forceinline__ void copy_together(u8* to, const u8* from, u32 count) {
    const u32 thread = threadIdx.x % THREADS, head = min(count, (u32)(0 - (u64)to) % 8), words = (count - head) / 8, tail = head + 8 * words;
    if (thread < head) to[thread] = from[thread];
    if (tail + thread < count) to[tail + thread] = from[tail + thread];
    for (u32 first = thread; first < words; first += 4 * THREADS) {
        u64 loaded[4];
#pragma unroll
        for (u32 i = 0; i < 4; i++) loaded[i] = first + i * THREADS < words ? load_unaligned(from + head + 8 * (first + i * THREADS)) : 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            if (first + i * THREADS < words) ((u64*)(to + head))[first + i * THREADS] = loaded[i];
        }
    }
}

__device__ void frame_for_hashing(u8* memory, const GitObject& object) {
    const u32 end = object.start + object.size;
    const u64 bits = 8ull * (end - object.first());
    const u32 at = end + threadIdx.x, left = object.companion - 1 - at;
    if (at < object.companion) memory[at] = at == end ? 0x80 : left < 8 ? bits >> 8 * left : 0;
    if (threadIdx.x != MAKE_THREADS - 1) return;
    u8 *name_end = memory + object.first(), *digit = memory + object.start - 1;
    for (const char* letter = KIND_NAMES[object.kind - 1]; *letter; letter++) *name_end++ = *letter;
    *digit = 0;
    for (u32 number = object.size; digit > name_end; number /= 10) *--digit = '0' + number % 10;
}

struct DeltaStep {
    u32 from;  // in the desk's memory
    u32 length;
};

// A round's steps, in the order of the places that they fill. Those past the last one are empty.
struct DeltaRound {
    u32 begins[MAKE_THREADS];
    DeltaStep steps[MAKE_THREADS];

    // Where the eight bytes at `to` come from, or NONE if they are not of one step.
    __device__ __forceinline__ u32 source_of_word(u32 to) const {
        u32 index = 0;
#pragma unroll
        for (u32 leap = MAKE_THREADS / 2; leap; leap /= 2) index += begins[index + leap] <= to ? leap : 0;
        const u32 within = to - begins[index];
        return within + 8 <= steps[index].length ? steps[index].from + within : NONE;
    }
};

// Where this thread's step begins, or NONE. `at` moves past the round's steps.
__device__ __forceinline__ u32 find_own_step(const u8* memory, u32& at, u32 end) {
    __shared__ u64 window[MAKE_THREADS];
    __shared__ u32 starts[MAKE_THREADS], next;
    const u32 bytes = min(8 * MAKE_THREADS, end - at);
    if (8 * threadIdx.x < bytes) window[threadIdx.x] = load_unaligned(memory + at + 8 * threadIdx.x);
    starts[threadIdx.x] = NONE;
    __syncthreads();
    if (threadIdx.x == 0) {
        u32 start = 0;
        for (u32 index = 0; index < MAKE_THREADS && start < bytes; index++) {
            const u32 code = ((const u8*)window)[start];
            starts[index] = at + start;
            start += code < 0x80 ? 1 + code : __popcll(code);
        }
        next = at + start;
    }
    __syncthreads();
    at = next;
    return starts[threadIdx.x];
}

// A copy from beyond the base is empty.
__device__ __forceinline__ DeltaStep read_step(const u8* memory, u32 at, u32 base_start, u32 base_size) {
    u64 step = load_unaligned(memory + at), fields = 0;
    const u32 code = step & 0xFF;
    if (code < 0x80) return {at + 1, code};
#pragma unroll
    for (u32 byte = 0; byte < 7; byte++) {
        if (code >> byte & 1) fields |= ((step >>= 8) & 0xFF) << 8 * byte;
    }
    const u32 length = fields >> 32 ? fields >> 32 : 0x10000;
    return (u64)(u32)fields + length > base_size ? DeltaStep{} : DeltaStep{base_start + (u32)fields, length};
}

__device__ __forceinline__ void copy_ends(u8* memory, DeltaStep step, u32 to) {
    const u32 head = min(step.length, (0 - to) % 8), tail = (step.length - head) % 8, tail_at = step.length - tail;
    const u64 first = load_unaligned(memory + step.from), last = load_unaligned(memory + step.from + tail_at);
    for (u32 byte = 0; byte < head; byte++) memory[to + byte] = first >> 8 * byte;
    for (u32 byte = 0; byte < tail; byte++) memory[to + tail_at + byte] = last >> 8 * byte;
}

__device__ __forceinline__ void copy_words(u8* memory, const DeltaRound& round, u32 begin, u32 end) {
    for (u32 first = (begin + 7) / 8 + threadIdx.x; first < end / 8; first += WORDS_IN_FLIGHT * MAKE_THREADS) {
        u32 sources[WORDS_IN_FLIGHT];
        u64 loaded[WORDS_IN_FLIGHT];
#pragma unroll
        for (u32 i = 0, word = first; i < WORDS_IN_FLIGHT; i++, word += MAKE_THREADS) sources[i] = word < end / 8 ? round.source_of_word(8 * word) : NONE;
#pragma unroll
        for (u32 i = 0; i < WORDS_IN_FLIGHT; i++) loaded[i] = sources[i] == NONE ? 0 : load_unaligned(memory + sources[i]);
#pragma unroll
        for (u32 i = 0; i < WORDS_IN_FLIGHT; i++) {
            if (sources[i] != NONE) ((u64*)memory)[first + i * MAKE_THREADS] = loaded[i];
        }
    }
}

extern "C" __global__ void __launch_bounds__(MAKE_THREADS) make_objects(u8* memory, const GitObject* objects, const u32* which) {
    __shared__ DeltaRound round;
    const GitObject object = objects[which[blockIdx.x]];
    frame_for_hashing(memory, object);
    if (object.base == NONE) return copy_together<MAKE_THREADS>(memory + object.start, memory + object.recipe, min(object.recipe_bytes, object.size));
    const u32 base_start = objects[object.base].start, base_size = objects[object.base].size;
    for (u32 at = object.recipe, end = at + object.recipe_bytes, made = object.start; at < end;) {
        const u32 own = find_own_step(memory, at, end);
        const DeltaStep step = own == NONE ? DeltaStep{} : read_step(memory, own, base_start, base_size);
        const u32 begin = made + sum_before(step.length);
        round.begins[threadIdx.x] = begin, round.steps[threadIdx.x] = step;
        if (__syncthreads_or(begin + step.length - object.start > object.size || at > end)) return;
        const u32 round_end = round.begins[MAKE_THREADS - 1] + round.steps[MAKE_THREADS - 1].length;
        if (step.length) copy_ends(memory, step, begin);
        copy_words(memory, round, made, round_end);
        made = round_end;
    }
}
