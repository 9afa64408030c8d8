// Makes Git objects from whole bytes or from deltas, each between the header and the padding that its hash needs.
//
// A block takes one object. Every thread reads each step of the delta, and they share its copying. The host has checked
// the steps. It is bound by the latency of memory for the largest object of each depth.
#pragma once
#include "common.cuh"

constexpr u32 MAKE_THREADS = 128;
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

extern "C" __global__ void __launch_bounds__(MAKE_THREADS) make_objects(u8* memory, const GitObject* objects, const u32* which) {
    const GitObject object = objects[which[blockIdx.x]];
    frame_for_hashing(memory, object);
    const bool is_whole = object.base == NONE;
    const u32 base_start = is_whole ? 0 : objects[object.base].start, base_size = is_whole ? 0 : objects[object.base].size;
    for (u32 at = object.recipe, end = at + object.recipe_bytes, made = 0; at < end;) {
        u32 from = at, length = object.recipe_bytes;
        u64 step = load_unaligned(memory + at);
        const u32 code = step & 0xFF;
        if (is_whole) {
            at = end;
        } else if (code < 0x80) {
            from = at + 1, length = code, at = from + code;
        } else {
            u64 fields = 0;
#pragma unroll
            for (u32 byte = 0; byte < 7; byte++) {
                if (code >> byte & 1) fields |= ((step >>= 8) & 0xFF) << 8 * byte;
            }
            at += __popcll(code), from = base_start + (u32)fields, length = fields >> 32 ? fields >> 32 : 0x10000;
            if ((u64)(u32)fields + length > base_size) return;
        }
        if (length > object.size - made || at > end) return;
        copy_together<MAKE_THREADS>(memory + object.start + made, memory + from, length);
        made += length;
    }
}
