// The part of the zstd format (RFC 8878) that the zstd kernels share: frames of one compressed block.
//
// A block is its literals, coded with Huffman, and then its sequences. A sequence has three fields.
// Each is a code, which goes through a finite-state entropy (FSE) table, and some extra bits.
#pragma once
#include "common.cuh"

constexpr u32 FRAME_MAGIC = 0xFD2FB528;
constexpr u32 SINGLE_SEGMENT = 1 << 5;
constexpr u32 LAST_COMPRESSED_BLOCK = 1 | 2 << 1;
constexpr u32 MAX_HUFFMAN_BITS = 11;
constexpr u32 WEIGHTS_LOG = 6;
constexpr u32 MIN_FSE_LOG = 5;
constexpr u32 MAX_FSE_CELLS = 512;
constexpr u32 MAX_CODES = 53;
// Offset values up to this name a recent distance. Greater ones are the distance plus this.
constexpr u32 REPEATS = 3;

enum : u32 { RAW_LITERALS, RUN_LITERALS, HUFFMAN_LITERALS };
enum : u32 { PREDEFINED_TABLE, RUN_TABLE, DESCRIBED_TABLE };
// In the order of their tables in a block.
enum : u32 { LITERALS, OFFSET, MATCH, FIELDS };

__constant__ const u8 CODE_COUNT[FIELDS] = {36, 29, 53};
__constant__ const u8 MAX_LOG[FIELDS] = {9, 8, 9};
__constant__ const u8 PREDEFINED_LOG[FIELDS] = {6, 5, 6};
// A share of -1 is one cell, at the table's end.
__constant__ const signed char PREDEFINED_SHARES[FIELDS][MAX_CODES] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};
// The least value of each code, and one past the last code's.
__constant__ const u32 LITERALS_FROM[37] = {0,  1,  2,  3,  4,  5,  6,  7,  8,   9,   10,  11,   12,   13,   14,   15,    16,    18,   20,
                                            22, 24, 28, 32, 40, 48, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072};
__constant__ const u32 MATCH_FROM[54] = {3,  4,  5,  6,  7,  8,  9,  10, 11,  12,  13,  14,   15,   16,   17,   18,    19,    20,
                                         21, 22, 23, 24, 25, 26, 27, 28, 29,  30,  31,  32,   33,   34,   35,   37,    39,    41,
                                         43, 47, 51, 59, 67, 83, 99, 131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539, 131075};

// One chunk to encode. Offsets are from the start of the lane's memory. Its scratch is two areas of
// `room` bytes: the hash chains and later the literals and the frame, then the sequences.
struct EncodeTask {
    u32 start;
    u32 size;
    u32 base;
    u32 base_size;
    u32 base_table;  // has room for the base's size, and for one entry at least
    u32 scratch;
    u32 room;
    u32 skips_matches;
    u32 frame_limit;  // the bytes are sent as they are unless their frame is smaller than this
    u32 sequences;
    u32 sent_start;
    u32 sent_size;
};

// A frame that decodes to the piece with the same index. Unused while `size` is 0.
struct Frame {
    u32 start;
    u32 size;
    u32 base;
    u32 base_size;
    u32 literals;  // scratch as large as the piece
};

// A sequence's three fields in one word.
struct Fields {
    u64 word;
    __device__ static Fields of(u32 literals, u32 offset, u32 match) { return {literals | (u64)offset << 20 | (u64)match << 40}; }
    __device__ u32 operator[](u32 field) const { return word >> 20 * field & 0xFFFFF; }
};

__device__ __forceinline__ u32 highest_bit(u32 word) { return 31 - __clz(word); }
__device__ __forceinline__ u32 low_bits(u64 word, u32 count) { return word & ((1u << count) - 1); }

__device__ __forceinline__ u32 least_value(u32 field, u32 code) {
    return field == OFFSET ? 1 << code : field == LITERALS ? LITERALS_FROM[code] : MATCH_FROM[code];
}

__device__ __forceinline__ u32 extra_bits(u32 field, u32 code) {
    return field == OFFSET ? code : highest_bit(least_value(field, code + 1) - least_value(field, code));
}

// How an FSE table's 2^log cells are shared out among the symbols.
struct Shares {
    u32 log;
    u32 symbols;
    short of[MAX_CODES];

    __device__ u32 cells(u32 symbol) const { return of[symbol] < 0 ? 1 : of[symbol]; }

    __device__ void predefine(u32 field) {
        log = PREDEFINED_LOG[field];
        symbols = CODE_COUNT[field];
        for (u32 symbol = 0; symbol < symbols; symbol++) of[symbol] = PREDEFINED_SHARES[field][symbol];
    }

    __device__ void give_all_to(u32 only) {
        log = 0;
        symbols = only + 1;
        for (u32 symbol = 0; symbol < symbols; symbol++) of[symbol] = symbol == only;
    }

    // Writes each cell's symbol.
    template <typename Cell>
    __device__ void spread(Cell* table) const {
        const u32 size = 1 << log, step = (size >> 1) + (size >> 3) + 3;
        u32 end = size, at = 0;
        for (u32 symbol = 0; symbol < symbols; symbol++) {
            if (of[symbol] < 0) table[--end] = symbol;
        }
        for (u32 symbol = 0; symbol < symbols; symbol++) {
            for (int i = 0; i < of[symbol]; i++) {
                table[at] = symbol;
                do at = (at + step) & (size - 1);
                while (at >= end);
            }
        }
    }
};

// Gives each symbol of a Huffman code its first cell in a table of 2^bits cells. One of weight w has 2^(w-1).
__device__ void place_symbols(const u8* weights, u32 symbols, u16* first_cells) {
    __shared__ u32 next[MAX_HUFFMAN_BITS + 2];
    for (u32 weight = 0; weight < MAX_HUFFMAN_BITS + 2; weight++) next[weight] = 0;
    for (u32 symbol = 0; symbol < symbols; symbol++) next[weights[symbol] + 1] += 1 << weights[symbol] >> 1;
    for (u32 weight = 1; weight <= MAX_HUFFMAN_BITS; weight++) next[weight] += next[weight - 1];
    for (u32 symbol = 0; symbol < symbols; symbol++) {
        first_cells[symbol] = next[weights[symbol]];
        next[weights[symbol]] += 1 << weights[symbol] >> 1;
    }
}

__device__ __forceinline__ void store_bytes(u8* to, u64 bytes, u32 count) {
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        if (i < count) to[i] = bytes >> 8 * i;
    }
}

// The warp copies one run that does not overlap its source.
__device__ __forceinline__ void copy_run(u8* to, const u8* from, u32 count) {
    for (u32 at = 8 * (threadIdx.x % WARP); at < count; at += 8 * WARP) store_bytes(to + at, load_unaligned(from + at), count - at);
}

// Each lane copies a run of its own within `memory`, and the warp helps with the long ones.
__device__ __forceinline__ void copy_runs(u8* memory, u32 to, u32 from, u32 count) {
    constexpr u32 SHORT = 16;
    if (count > 0 && count <= SHORT) {
        const u64 head = load_unaligned(memory + from), tail = load_unaligned(memory + from + 8);
        store_bytes(memory + to, head, count);
        store_bytes(memory + to + 8, tail, count - min(count, 8u));
    }
    for (u32 lanes = __ballot_sync(ALL_LANES, count > SHORT); lanes; lanes &= lanes - 1) {
        const u32 lane = lowest_bit(lanes);
        const u32 run_to = __shfl_sync(ALL_LANES, to, lane), run_from = __shfl_sync(ALL_LANES, from, lane);
        copy_run(memory + run_to, memory + run_from, __shfl_sync(ALL_LANES, count, lane));
    }
}
