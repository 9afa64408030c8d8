// What the deflate lens's kernels share: block headers (RFC 1951), the bytes of a view, and a way for a warp
// to read a stream of tokens in 32 places at once. The proto crate's `lens::deflate` is the reference.
#pragma once
#include "zstd_pack.cuh"

constexpr u32 ESCAPE = 0x7F;
constexpr u32 MATCH_FLAG = 0x80;
enum : u32 { VIEW_END, VIEW_RAW, VIEW_HEADER, VIEW_TABLE };
enum : u32 { STORED_BLOCK, FIXED_BLOCK, DYNAMIC_BLOCK, NO_BLOCK };
constexpr u32 END_OF_BLOCK = 256;
constexpr u32 MAX_CODE_BITS = 15;
constexpr u32 MAX_HEADER_BITS = 8 * 288;
__constant__ const u8 LENGTH_ORDER[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// At least 57 bits.
__device__ __forceinline__ u64 peek_bits(const u8* bytes, u32 bit) { return load_unaligned(bytes + bit / 8) >> bit % 8; }

// The least value of a length's or a distance's symbol, and its extra bits.
struct Span {
    u32 least;
    u32 extra;

    __device__ static Span of_length(u32 code) {
        if (code < 8 || code == 28) return {code < 8 ? code : 255, 0};
        return {(4 + code % 4) << (code / 4 - 1), code / 4 - 1};
    }

    __device__ static Span of_distance(u32 code) { return code < 4 ? Span{code, 0} : Span{(2 + code % 2) << (code / 2 - 1), code / 2 - 1}; }
};

// A canonical Huffman code. A cell is a symbol times 16 plus its code's length, or 0.
template <u32 SYMBOLS>
struct Code {
    u16 counts[MAX_CODE_BITS + 1];
    u16 ends[MAX_CODE_BITS + 1];
    u16 firsts[MAX_CODE_BITS + 1];
    u16 cells[SYMBOLS];  // in the order of their codes
    u32 unused;

    __device__ bool build(const u8* lengths, u32 symbols) {
        for (u32 length = 0; length <= MAX_CODE_BITS; length++) counts[length] = 0;
        for (u32 symbol = 0; symbol < symbols; symbol++) counts[lengths[symbol]]++;
        u32 left = 1, placed = 0;
        for (u32 length = 1; length <= MAX_CODE_BITS; length++) {
            if (2 * left < counts[length]) return false;
            firsts[length] = (1 << length) - 2 * left;
            left = 2 * left - counts[length];
            ends[length] = placed;
            placed += counts[length];
        }
        unused = left;
        for (u32 symbol = 0; symbol < symbols; symbol++) {
            if (lengths[symbol]) cells[ends[lengths[symbol]]++] = symbol << 4 | lengths[symbol];
        }
        return true;
    }

    // No code shorter than `shortest` may fit.
    __device__ u32 decode(u64 bits, u32 shortest) const {
        const u32 forwards = __brev((u32)bits);
        for (u32 length = shortest; length <= MAX_CODE_BITS; length++) {
            const u32 rank = (forwards >> (32 - length)) - firsts[length];
            if (rank < counts[length]) return cells[ends[length] - counts[length] + rank];
        }
        return 0;
    }

    // The warp calls `each` once with every cell and its code as the stream has it.
    template <typename Each>
    __device__ void visit(Each each) const {
        for (u32 i = threadIdx.x; i < ends[MAX_CODE_BITS]; i += WARP) {
            const u32 length = cells[i] & 15;
            each((u32)cells[i], __brev(firsts[length] + i - (ends[length] - counts[length])) >> (32 - length));
        }
    }
};

struct BlockHeader {
    u32 kind;
    u32 is_final;
    u32 end;  // of the header, or of the whole block if it is stored
    Code<288> literals;
    Code<32> distances;
    u8 lengths[320];

    // One thread calls it. It reads little past `limit`.
    __device__ void parse(const u8* bytes, u32 bit, u32 limit) {
        kind = NO_BLOCK;
        if (bit + 3 > limit) return;
        const u32 first = peek_bits(bytes, bit), stated = first >> 1 & 3;
        is_final = first & 1;
        end = bit + 3;
        if (stated == STORED_BLOCK) {
            end = (end + 7) / 8 * 8 + 32;
            const u32 sizes = peek_bits(bytes, end - 32);
            if (end > limit || (sizes & 0xFFFF) != ~sizes >> 16) return;
            end += 8 * (sizes & 0xFFFF);
        } else if (stated == FIXED_BLOCK) {
            for (u32 i = 0; i < 320; i++) lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
            literals.build(lengths, 288);
            distances.build(lengths + 288, 32);
        } else if (stated == DYNAMIC_BLOCK && !parse_codes(bytes, limit)) {
            return;
        }
        kind = stated;
    }

    __device__ bool parse_codes(const u8* bytes, u32 limit) {
        const u32 counts = peek_bits(bytes, end);
        const u32 literal_count = (counts & 31) + 257, distance_count = (counts >> 5 & 31) + 1, described = (counts >> 10 & 15) + 4;
        if (literal_count > 286 || distance_count > 30) return false;
        const u64 first_lengths = peek_bits(bytes, end + 14);
        for (u32 i = 0; i < 19; i++) lengths[LENGTH_ORDER[i]] = i < described ? first_lengths >> 3 * i & 7 : 0;
        if (!distances.build(lengths, 19)) return false;
        u32 bit = end + 14 + 3 * described, last = NONE, taken = 0;
        for (u32 filled = 0; filled < literal_count + distance_count;) {
            if (bit > limit) return false;
            const u64 bits = peek_bits(bytes, bit);
            const u32 cell = distances.decode(bits, 1), symbol = cell >> 4;
            const u32 extra = symbol < 16 ? 0 : symbol == 18 ? 7 : symbol - 14;
            const u32 count = (symbol < 16 ? 1 : symbol == 18 ? 11 : 3) + low_bits(bits >> (cell & 15), extra);
            last = symbol < 16 ? symbol : symbol == 16 ? last : 0;
            if (!cell || last == NONE || filled + count > literal_count + distance_count) return false;
            bit += (cell & 15) + extra;
            for (u32 i = 0; i < count; i++) lengths[filled++] = last;
            // Noise soon has more codes than two trees can hold.
            taken += last ? count << (MAX_CODE_BITS - last) : 0;
            if (taken > 2u << MAX_CODE_BITS) return false;
        }
        end = bit;
        return bit <= limit && lengths[END_OF_BLOCK] && literals.build(lengths, literal_count) && distances.build(lengths + literal_count, distance_count);
    }

    __device__ bool has_codes() const { return kind == FIXED_BLOCK || kind == DYNAMIC_BLOCK; }
};

// How far some tokens reached, what they came to, and why they stopped early if they did.
struct Progress {
    u32 at;
    u32 made;
    u32 stop;
};

// Takes tokens until one stops. Each lane guesses that one begins at its strip. A wrong guess mostly falls
// into step before the strip ends, so a second try, from where the lane before has ended, makes all of them right.
// `walk(from, to, made, writes)` takes the tokens that begin before `to`.
template <typename Walk>
__device__ __forceinline__ Progress walk_in_strips(Progress all, u32 strip, Walk walk) {
    const u32 lane = threadIdx.x;
    while (!all.stop) {
        const u32 to = all.at + (lane + 1) * strip;
        u32 from = to - strip;
        Progress own = {};
        bool is_due = true, is_needed = true;
        do {
            if (is_due) own = walk(from, to, 0, false);
            const u32 earlier_end = __shfl_sync(ALL_LANES, own.at, lane - 1);
            is_needed = !low_bits(__ballot_sync(ALL_LANES, own.stop), lane);
            is_due = lane && is_needed && earlier_end != from;
            if (is_due) from = earlier_end;
        } while (__ballot_sync(ALL_LANES, is_due));
        const u32 made_before = all.made + running_sum(own.made) - own.made;
        if (is_needed) own = walk(from, to, made_before, true);
        const u32 last = lowest_bit(__ballot_sync(ALL_LANES, own.stop) | 1u << (WARP - 1));
        all = {__shfl_sync(ALL_LANES, own.at, last), __shfl_sync(ALL_LANES, own.made, last), __shfl_sync(ALL_LANES, own.stop, last)};
    }
    return all;
}
