// The LZ4 block format, and the records that the LZ4 kernels share.
//
// A block is a row of sequences: a token, literals, a two-byte distance, and the rest of any length
// that does not fit the token's nibble. The last sequence ends after its literals.
#pragma once
#include "common.cuh"

constexpr u32 MIN_MATCH = 4;
constexpr u32 MAX_DISTANCE = 65535;
constexpr u32 FULL_NIBBLE = 15;
// Decoders copy in wide steps, so no match starts in a chunk's last 11 bytes or ends in its last 5.
constexpr u32 START_MARGIN = 12;
constexpr u32 END_MARGIN = 5;

// A chunk is packed and checked in this many parts, by a warp each. The final literals are one more.
constexpr u32 PARTS = 32;
constexpr u32 PACK_THREADS = PARTS * WARP;

// One chunk to pack. Its scratch is 3 * `room` bytes: the marks and the block, or before them a
// distance for each position, take two thirds; the parts' sequences take the last.
struct PackTask {
    u32 start;
    u32 size;
    u32 scratch;
    u32 room;
    u32 packed_size;  // 0 if it does not shrink; NONE if the check failed
    u32 packed_start;
};

// Where a part begins, in the block and in the chunk.
struct Mark {
    u32 packed;
    u32 plain;
};

// A finished block as it lies in the task's scratch.
struct alignas(16) MarkedBlock {
    Mark marks[PARTS + 2];
    __device__ u8* bytes() { return (u8*)(this + 1); }
};

struct Sequence {
    u32 literals_at;
    u32 literals;
    u32 distance;
    u32 match;  // 0 in the last sequence
};

__device__ __forceinline__ bool read_length(const u8* block, u32 block_size, u32& at, u32& length) {
    for (bool more = length == FULL_NIBBLE; more;) {
        if (at >= block_size || length > MAX_CHUNK_BYTES) return false;
        const u32 byte = block[at++];
        length += byte;
        more = byte == 255;
    }
    return true;
}

// Reads the sequence at `at`. It is false if that leaves the block.
__device__ __forceinline__ bool read_sequence(const u8* block, u32 block_size, u32& at, Sequence& out) {
    if (at >= block_size) return false;
    const u32 token = block[at++];
    out.literals = token >> 4;
    if (!read_length(block, block_size, at, out.literals)) return false;
    out.literals_at = at;
    at += out.literals;
    out.match = 0;
    if (at + 2 > block_size) return at == block_size;
    out.distance = block[at] | block[at + 1] << 8;
    at += 2;
    out.match = token & FULL_NIBBLE;
    if (!read_length(block, block_size, at, out.match)) return false;
    out.match += MIN_MATCH;
    return true;
}

// Whether the format lets a sequence decode to position `plain` of a chunk of `size` bytes.
__device__ __forceinline__ bool may_begin_at(const Sequence& sequence, u32 plain, u32 size) {
    plain += sequence.literals;
    if (!sequence.match) return plain == size;
    return sequence.distance - 1 < plain && plain + START_MARGIN <= size && plain + sequence.match + END_MARGIN <= size;
}
