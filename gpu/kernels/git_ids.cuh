// The ids of Git objects.
//
// A hash is serial, so one thread takes an object, and the largest object bounds the time. SHA-1 notes its state before
// each block. `find_collisions` can then give every block a thread of its own, to do what Git's SHA-1 does: where a
// block meets a vector's conditions, it computes the block's would-be twin, and sees whether both end in one state.
#pragma once
#include "git_objects.cuh"
#include "sha1_attacks.cuh"

constexpr u32 COLLISION_THREADS = 128;
// Twins have the same state before one of these steps.
constexpr u32 EARLY_MEETING = 58, LATE_MEETING = 65;

struct GitId {
    u32 words[8];
    u32 is_suspect;
};

__device__ __forceinline__ u32 big_endian(u32 word) { return (rotated(word, 8) & 0x00FF00FF) | (rotated(word, 24) & 0xFF00FF00); }

struct HashBlock {
    uint4 parts[4];

    __device__ __forceinline__ void unpack(u32* words) const {
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            words[4 * i] = big_endian(parts[i].x), words[4 * i + 1] = big_endian(parts[i].y);
            words[4 * i + 2] = big_endian(parts[i].z), words[4 * i + 3] = big_endian(parts[i].w);
        }
    }
};

struct Sha1 {
    u32 a, b, c, d, e;

    __device__ __forceinline__ u32 mixed(u32 step) const {
        if (step < 20) return (d ^ (b & (c ^ d))) + 0x5A827999;
        if (step >= 40 && step < 60) return ((b & c) | (d & (b | c))) + 0x8F1BBCDC;
        return (b ^ c ^ d) + (step < 40 ? 0x6ED9EBA1 : 0xCA62C1D6);
    }

    __device__ __forceinline__ void advance(u32 step, u32 word) { *this = {rotated(a, 5) + mixed(step) + e + word, a, rotated(b, 30), c, d}; }

    __device__ __forceinline__ void undo(u32 step, u32 word) {
        const u32 made = a;
        *this = {b, rotated(c, 2), d, e, 0};
        e = made - rotated(a, 5) - mixed(step) - word;
    }

    __device__ __forceinline__ Sha1 operator+(const Sha1& other) const { return {a + other.a, b + other.b, c + other.c, d + other.d, e + other.e}; }
    __device__ __forceinline__ bool operator==(const Sha1& other) const { return a == other.a && b == other.b && c == other.c && d == other.d && e == other.e; }
};

__device__ __forceinline__ void expand(const HashBlock& block, u32 (&words)[SHA1_STEPS]) {
    block.unpack(words);
#pragma unroll
    for (u32 i = 16; i < SHA1_STEPS; i++) words[i] = rotated(words[i - 3] ^ words[i - 8] ^ words[i - 14] ^ words[i - 16], 1);
}

extern "C" __global__ void __launch_bounds__(WARP) sha1_objects(u8* memory, const GitObject* objects, const u32* which, GitId* ids, u64 count) {
    if (blockIdx.x * WARP + threadIdx.x >= count) return;
    const u32 number = which[blockIdx.x * WARP + threadIdx.x];
    const GitObject object = objects[number];
    const HashBlock* blocks = (const HashBlock*)(memory + object.first());
    Sha1 state = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
    HashBlock next = blocks[0];
    for (u32 block = 0; block < object.blocks(); block++) {
        u32 words[SHA1_STEPS];
        expand(next, words);
        next = blocks[block + 1];
        Sha1 inner = ((Sha1*)(memory + object.companion))[block] = state;
#pragma unroll
        for (u32 step = 0; step < SHA1_STEPS; step++) inner.advance(step, words[step]);
        state = state + inner;
    }
    ids[number] = {{big_endian(state.a), big_endian(state.b), big_endian(state.c), big_endian(state.d), big_endian(state.e)}, 0};
}

// The vectors whose conditions from the `FIRST` on all hold.
template <u32 FIRST, u32 COUNT>
__device__ __forceinline__ u32 possible_vectors(const u32 (&words)[SHA1_STEPS]) {
    if constexpr (COUNT > 1) {
        return possible_vectors<FIRST, COUNT / 2>(words) & possible_vectors<FIRST + COUNT / 2, COUNT - COUNT / 2>(words);
    } else {
        constexpr Condition it = CONDITIONS[FIRST];
        return ((words[it.word] >> it.bit ^ words[it.other_word] >> it.other_bit) & 1) == it.differ ? ~0u : ~it.vectors;
    }
}

__device__ __forceinline__ bool completes_a_collision(const HashBlock& block, const Sha1& before) {
    u32 words[SHA1_STEPS];
    expand(block, words);
    u32 vectors = possible_vectors<0, sizeof CONDITIONS / sizeof(Condition)>(words);
    if (!vectors) return false;
    Sha1 state = before, early = {}, late = {};
#pragma unroll
    for (u32 step = 0; step < SHA1_STEPS; step++) {
        if (step == EARLY_MEETING) early = state;
        if (step == LATE_MEETING) late = state;
        state.advance(step, words[step]);
    }
    for (; vectors; vectors &= vectors - 1) {
        const u32* difference = DIFFERENCES.of[lowest_bit(vectors)];
        const bool is_late = ATTACK_VECTORS[lowest_bit(vectors)].step + 15 >= LATE_MEETING;
        Sha1 start = is_late ? late : early, end = start;
#pragma unroll
        for (int step = LATE_MEETING - 1; step >= 0; step--) {
            if (step < (int)EARLY_MEETING || is_late) start.undo(step, words[step] ^ difference[step]);
        }
#pragma unroll
        for (u32 step = EARLY_MEETING; step < SHA1_STEPS; step++) {
            if (step >= LATE_MEETING || !is_late) end.advance(step, words[step] ^ difference[step]);
        }
        if (start + end == before + state) return true;
    }
    return false;
}

extern "C" __global__ void __launch_bounds__(COLLISION_THREADS) find_collisions(const u8* memory, const GitObject* objects, const u32* which, GitId* ids) {
    const GitObject object = objects[which[blockIdx.x]];
    for (u32 block = threadIdx.x; block < object.blocks(); block += COLLISION_THREADS) {
        const HashBlock* blocks = (const HashBlock*)(memory + object.first());
        if (completes_a_collision(blocks[block], ((const Sha1*)(memory + object.companion))[block])) ids[which[blockIdx.x]].is_suspect = 1;
    }
}

// The fractions of the cube roots of the first primes (FIPS 180-4).
__constant__ const u32 SHA256_CONSTANTS[64] = {
    0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5, 0xD807AA98, 0x12835B01, 0x243185BE,
    0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174, 0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA,
    0x5CB0A9DC, 0x76F988DA, 0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967, 0x27B70A85,
    0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85, 0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3,
    0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070, 0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F,
    0x682E6FF3, 0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2,
};

extern "C" __global__ void __launch_bounds__(WARP) sha256_objects(const u8* memory, const GitObject* objects, const u32* which, GitId* ids, u64 count) {
    if (blockIdx.x * WARP + threadIdx.x >= count) return;
    const u32 number = which[blockIdx.x * WARP + threadIdx.x];
    const GitObject object = objects[number];
    const HashBlock* blocks = (const HashBlock*)(memory + object.first());
    u32 state[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19};
    HashBlock next = blocks[0];
    for (u32 block = 0; block < object.blocks(); block++) {
        u32 words[16], inner[8];
        next.unpack(words);
        next = blocks[block + 1];
#pragma unroll
        for (u32 i = 0; i < 8; i++) inner[i] = state[i];
#pragma unroll 16
        for (u32 step = 0; step < 64; step++) {
            // The letters of the standard move through `inner` by one place each step.
            const auto letter = [&](u32 place) -> u32& { return inner[(place - step) % 8]; };
            const u32 a = letter(0), e = letter(4), far = words[(step + 1) % 16], near = words[(step + 14) % 16];
            const u32 sum = letter(7) + (rotated(e, 26) ^ rotated(e, 21) ^ rotated(e, 7)) + ((e & letter(5)) ^ (~e & letter(6))) + SHA256_CONSTANTS[step] + words[step % 16];
            letter(3) += sum;
            letter(7) = sum + (rotated(a, 30) ^ rotated(a, 19) ^ rotated(a, 10)) + ((a & letter(1)) | (letter(2) & (a | letter(1))));
            words[step % 16] += (rotated(far, 25) ^ rotated(far, 14) ^ far >> 3) + words[(step + 9) % 16] + (rotated(near, 15) ^ rotated(near, 13) ^ near >> 10);
        }
#pragma unroll
        for (u32 i = 0; i < 8; i++) state[i] += inner[i];
    }
#pragma unroll
    for (u32 i = 0; i < 8; i++) ids[number].words[i] = big_endian(state[i]);
    ids[number].is_suspect = 0;
}
