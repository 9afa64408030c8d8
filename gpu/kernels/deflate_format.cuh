// What the deflate lens's kernels share: block headers (RFC 1951), the bytes of a view, and a way for a block
// of threads to read a stream of tokens in many places at once. The proto crate's `lens::deflate` is the reference.
#pragma once
#include "zstd_pack.cuh"

constexpr u32 LENS_THREADS = 256;
constexpr u32 ESCAPE = 0x7F;
constexpr u32 MATCH_FLAG = 0x80;
enum : u32 { VIEW_END, VIEW_RAW, VIEW_HEADER, VIEW_TABLE };
enum : u32 { STORED_BLOCK, FIXED_BLOCK, DYNAMIC_BLOCK, NO_BLOCK };
constexpr u32 END_OF_BLOCK = 256;
constexpr u32 MAX_CODE_BITS = 15;
constexpr u32 MAX_HEADER_BITS = 8 * 288;
__constant__ const u8 LENGTH_ORDER[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// In a fixed block. The distances follow the other 288 symbols.
__device__ __forceinline__ u32 fixed_length(u32 symbol) { return symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : symbol < 288 ? 8 : 5; }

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

    // A warp calls it, with a lane on each length.
    __device__ bool build(const u8* lengths, u32 symbols) {
        const u32 length = threadIdx.x % WARP;
        const bool is_length = length - 1 < MAX_CODE_BITS;
        u32 count = 0;
        __syncwarp();
#pragma unroll 8
        for (u32 symbol = 0; symbol < symbols; symbol++) count += is_length && lengths[symbol] == length;
        const u32 share = is_length ? count << (MAX_CODE_BITS - length) : 0;
        const u32 taken = running_sum(share), end = running_sum(count), all_taken = __shfl_sync(ALL_LANES, taken, WARP - 1);
        if (all_taken > 1 << MAX_CODE_BITS) return false;
        if (is_length) {
            counts[length] = count;
            ends[length] = end;
            firsts[length] = (taken - share) >> (MAX_CODE_BITS - length);
            u32 next = end - count;
#pragma unroll 8
            for (u32 symbol = 0; symbol < symbols; symbol++) {
                if (lengths[symbol] == length) cells[next++] = symbol << 4 | length;
            }
        }
        if (length == 0) unused = (1 << MAX_CODE_BITS) - all_taken;
        __syncwarp();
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

    // The block calls `each` once with every cell and its code as the stream has it.
    template <typename Each>
    __device__ void visit(Each each) const {
        for (u32 i = threadIdx.x; i < ends[MAX_CODE_BITS]; i += LENS_THREADS) {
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
    u16 length_cells[1 << 7];

    // A warp calls it. It reads little past `limit`.
    __device__ void parse(const u8* bytes, u32 bit, u32 limit) {
        const u32 first = bit + 3 > limit ? NO_BLOCK << 1 : peek_bits(bytes, bit), stated = first >> 1 & 3;
        u32 after = bit + 3;
        __syncwarp();
        if (stated == STORED_BLOCK) {
            after = (after + 7) / 8 * 8 + 32;
            const u32 sizes = peek_bits(bytes, after - 32);
            after = after > limit || (sizes & 0xFFFF) != ~sizes >> 16 ? NONE : after + 8 * (sizes & 0xFFFF);
        } else if (stated == FIXED_BLOCK) {
            for (u32 i = threadIdx.x % WARP; i < 320; i += WARP) lengths[i] = fixed_length(i);
            literals.build(lengths, 288);
            distances.build(lengths + 288, 32);
        } else if (stated == DYNAMIC_BLOCK) {
            after = parse_codes(bytes, after, limit);
        }
        if (threadIdx.x % WARP == 0) {
            kind = after == NONE ? NO_BLOCK : stated;
            is_final = first & 1;
            end = after;
        }
        __syncwarp();
    }

    // Returns their end, or NONE.
    __device__ u32 parse_codes(const u8* bytes, u32 bit, u32 limit) {
        const u32 lane = threadIdx.x % WARP, counts = peek_bits(bytes, bit);
        const u32 literal_count = (counts & 31) + 257, distance_count = (counts >> 5 & 31) + 1, described = (counts >> 10 & 15) + 4;
        if (literal_count > 286 || distance_count > 30) return NONE;
        if (lane < 19) lengths[LENGTH_ORDER[lane]] = lane < described ? peek_bits(bytes, bit + 14) >> 3 * lane & 7 : 0;
        if (!distances.build(lengths, 19)) return NONE;
        for (u32 i = lane; i < 1 << 7; i += WARP) length_cells[i] = distances.decode(i, 1);
        __syncwarp();

        bit += 14 + 3 * described;
        u64 bits = 0;
        for (u32 filled = 0, last = NONE, taken = 0, refill_at = 0; filled < literal_count + distance_count;) {
            if (bit >= refill_at) {
                if (bit > limit) return NONE;
                bits = peek_bits(bytes, bit);
                refill_at = bit + 57 - 14;
            }
            const u32 cell = length_cells[bits & 127], symbol = cell >> 4;
            u32 width = cell & 15, count = 1;
            if (symbol >= 16) {
                const u32 extra = symbol == 18 ? 7 : symbol - 14;
                count = (symbol == 18 ? 11 : 3) + low_bits(bits >> width, extra);
                width += extra;
            }
            last = symbol < 16 ? symbol : symbol == 16 ? last : 0;
            // Noise soon has more codes than two trees can hold.
            taken += last - 1 < MAX_CODE_BITS ? count << (MAX_CODE_BITS - last) : 0;
            if (!cell || last == NONE || filled + count > literal_count + distance_count || taken > 2u << MAX_CODE_BITS) return NONE;
#pragma unroll 1
            for (u32 i = lane; i < count; i += WARP) lengths[filled + i] = last;
            filled += count;
            bit += width;
            bits >>= width;
        }
        const bool is_valid = bit <= limit && literals.build(lengths, literal_count) && lengths[END_OF_BLOCK];
        return is_valid && distances.build(lengths + literal_count, distance_count) ? bit : NONE;
    }

    __device__ bool has_codes() const { return kind == FIXED_BLOCK || kind == DYNAMIC_BLOCK; }
};

// How far some tokens reached, what they came to, and why they stopped early if they did.
struct Progress {
    u32 at;
    u32 made;
    u32 stop;
};

// The least of the block's values. Most should be NONE.
__device__ __forceinline__ u32 least_in_block(u32 value) {
    __shared__ u32 least;
    __syncthreads();
    if (threadIdx.x == 0) least = NONE;
    __syncthreads();
    if (value != NONE) atomicMin(&least, value);
    __syncthreads();
    return least;
}

// Takes tokens until one stops. Each thread guesses that one begins at its strip. A wrong guess mostly falls
// into step before the strip ends, so a second try, from where the thread before has ended, makes all of them right.
// `walk(from, to, made, writes)` takes the tokens that begin before `to`.
template <typename Walk>
__device__ __forceinline__ Progress walk_in_strips(Progress all, u32 strip, Walk walk) {
    __shared__ Progress reached[LENS_THREADS];
    while (!all.stop) {
        const u32 to = all.at + (threadIdx.x + 1) * strip;
        u32 from = to - strip;
        Progress own = {};
        bool is_due = true, is_needed = true;
        do {
            if (is_due) own = walk(from, to, 0, false);
            reached[threadIdx.x] = own;
            is_needed = threadIdx.x <= least_in_block(own.stop ? threadIdx.x : NONE);
            is_due = threadIdx.x && !reached[threadIdx.x - 1].stop && reached[threadIdx.x - 1].at != from;
            if (is_due) from = reached[threadIdx.x - 1].at;
        } while (__syncthreads_or(is_due && is_needed));
        const u32 made_before = all.made + sum_before(own.made);
        if (is_needed) own = walk(from, to, made_before, true);
        reached[threadIdx.x] = own;
        all = reached[min(least_in_block(own.stop ? threadIdx.x : NONE), LENS_THREADS - 1)];
        __syncthreads();
    }
    return all;
}
