// Turns a short delta into a zlib stream of one block: stored, fixed or with its own codes, whichever is shortest.
//
// A warp takes one. Each lane finds the longest match at its position, through hash chains. One lane then parses, builds
// the codes and writes. It is bound by the latency of that lane, which many deltas hide.
#pragma once
#include "deflate_format.cuh"
#include "git_deltas.cuh"
#include "git_ids.cuh"

constexpr u32 DEFLATE_HEADS = 512;
constexpr u32 DEFLATE_LINKS = 32;
constexpr u32 LONGEST_MATCH = 258;
// A shortest match farther off than this costs more than its bytes.
constexpr u32 NEAR_BYTES = 256;
// Distances follow the literals and lengths, and the code that describes both follows them.
constexpr u32 DISTANCES = 288, DESCRIBERS = 320, ALL_SYMBOLS = 340;
constexpr u32 ADLER_PRIME = 65521;

__device__ __forceinline__ u32 length_symbol(u32 above_least) {
    if (above_least < 8 || above_least == 255) return above_least < 8 ? above_least : 28;
    const u32 extra = highest_bit(above_least) - 2;
    return 4 * extra + (above_least >> extra);
}

__device__ __forceinline__ u32 distance_symbol(u32 above_least) {
    if (above_least < 4) return above_least;
    const u32 extra = highest_bit(above_least) - 1;
    return 2 * extra + (above_least >> extra);
}

// A match is its distance above its length, or 0.
__device__ void find_matches(const u8* plain, u32 size, u16* links, u32* matches) {
    __shared__ u32 heads[DEFLATE_HEADS];
    for (u32 slot = threadIdx.x; slot < DEFLATE_HEADS; slot += WARP) heads[slot] = 0;
    for (u32 first = 0; first < size; first += WARP) {
        __syncwarp();
        const u32 at = first + threadIdx.x, slot = ((u32)load_unaligned(plain + min(at, size)) << 8) * 0x9E3779B1 >> 23;
        // A link is one more than the latest earlier position with this hash.
        u32 link = heads[slot];
        for (u32 lane = 0; lane < WARP; lane++) {
            if (__shfl_sync(ALL_LANES, slot, lane) == slot && lane < threadIdx.x) link = first + lane + 1;
        }
        if (at < size) links[at] = link, atomicMax(heads + slot, at + 1);
        __syncwarp();
        u32 longest = 2, distance = 0;
        for (u32 tries = 0; at < size && link && tries < DEFLATE_LINKS && longest < LONGEST_MATCH; tries++, link = links[link - 1]) {
            const u32 length = probe(plain + at, plain + link - 1, min(size - at, LONGEST_MATCH));
            if (length > longest && (length > 3 || at + 1 - link <= NEAR_BYTES)) longest = length, distance = at + 1 - link;
        }
        if (at < size) matches[at] = distance ? distance << 16 | longest : 0;
    }
    __syncwarp();
}

struct Deflater {
    u32 counts[ALL_SYMBOLS];
    u16 codes[ALL_SYMBOLS];
    u8 lengths[ALL_SYMBOLS];
    u16 rarest_first[DISTANCES];
    u32 node_counts[2 * DISTANCES];
    u16 depths[2 * DISTANCES];

    // Calls `emit(symbol, extra, extra_bits)` for all symbols of the block. A match waits for a longer one just after it.
    template <typename Emit>
    __device__ void parse(const u8* plain, u32 size, const u32* matches, Emit emit) {
        for (u32 at = 0; at < size;) {
            const u32 length = matches[at] & 0xFFFF, distance = matches[at] >> 16;
            if (!length || (matches[at + 1] & 0xFFFF) > length) {
                emit(plain[at++], 0, 0);
                continue;
            }
            const u32 first = length_symbol(length - 3), second = distance_symbol(distance - 1);
            emit(END_OF_BLOCK + 1 + first, length - 3 - Span::of_length(first).least, Span::of_length(first).extra);
            emit(DISTANCES + second, distance - 1 - Span::of_distance(second).least, Span::of_distance(second).extra);
            at += length;
        }
        emit(END_OF_BLOCK, 0, 0);
    }

    // The same for the lengths of both codes, in runs.
    template <typename Emit>
    __device__ void describe(u32 literals, u32 distances, Emit emit) {
        const auto length_at = [&](u32 place) { return lengths[place < literals ? place : place - literals + DISTANCES]; };
        for (u32 place = 0, run; place < literals + distances; place += run) {
            const u32 length = length_at(place), most = min(literals + distances - place, length ? 6 : 138);
            for (run = 1; run < most && length_at(place + run) == length;) run++;
            if (run < 3 || (length && (!place || length_at(place - 1) != length))) {
                run = 1, emit(DESCRIBERS + length, 0, 0);
            } else if (length || run < 11) {
                emit(DESCRIBERS + (length ? 16 : 17), run - 3, length ? 2 : 3);
            } else {
                emit(DESCRIBERS + 18, run - 11, 7);
            }
        }
    }

    // The warp sets the lengths of one code. It gets two symbols at least, since zlib wants it complete.
    __device__ void choose_lengths(u32 first, u32 symbols, u32 most_bits) {
        __syncwarp();
        u32 unused = 0;
        for (u32 symbol = threadIdx.x; symbol < symbols; symbol += WARP) {
            const u32 key = counts[first + symbol] << 9 | symbol;
            u32 rank = 0;
            for (u32 other = 0; other < symbols; other++) rank += (counts[first + other] << 9 | other) < key;
            rarest_first[rank] = first + symbol;
            lengths[first + symbol] = 0;
            unused += !counts[first + symbol];
        }
        unused = min(__shfl_sync(ALL_LANES, running_sum(unused), WARP - 1), symbols - 2);
        __syncwarp();
        if (threadIdx.x == 0) {
            limit_depths([&](u32 leaf) { return counts[rarest_first[unused + leaf]]; }, symbols - unused, most_bits, node_counts, depths);
            for (u32 leaf = 0; leaf < symbols - unused; leaf++) lengths[rarest_first[unused + leaf]] = depths[leaf];
        }
        __syncwarp();
    }

    __device__ void assign_codes(u32 first, u32 symbols) {
        u32* next = node_counts;
        for (u32 length = 0; length <= MAX_CODE_BITS + 1; length++) next[length] = 0;
        for (u32 symbol = first; symbol < first + symbols; symbol++) next[lengths[symbol] + 1] += lengths[symbol] > 0;
        for (u32 length = 1; length <= MAX_CODE_BITS; length++) next[length] = 2 * (next[length - 1] + next[length]);
        for (u32 symbol = first; symbol < first + symbols; symbol++) {
            if (lengths[symbol]) codes[symbol] = __brev(next[lengths[symbol]]++) >> (32 - lengths[symbol]);
        }
    }

    __device__ u32 last_used(u32 first, u32 symbols) const {
        while (!lengths[first + symbols - 1]) symbols--;
        return symbols;
    }
};

struct StreamWriter {
    u8* out;
    u64 bits;
    u32 count;

    __device__ __forceinline__ void put(u32 value, u32 width) {
        bits |= (u64)value << count;
        for (count += width; count >= 8; count -= 8, bits >>= 8) *out++ = bits;
    }

    __device__ __forceinline__ void align() { put(0, (8 - count) % 8); }
};

extern "C" __global__ void __launch_bounds__(WARP) deflate_deltas(u8* memory, const GitObject*, StreamTask* tasks) {
    __shared__ Deflater block;
    const StreamTask task = tasks[blockIdx.x];
    if (task.stream == NONE || task.pair.bytes == NONE) return;
    const u32 size = task.pair.bytes, room = size / 4 * 4 + 4;
    const u8* plain = memory + task.plain;
    u32* matches = (u32*)(memory + task.plain + room);
    find_matches(plain, size, (u16*)(matches + room), matches);
    u32 low_sum = 0, high_sum = 0, extra_bits = 0;
    for (u32 at = threadIdx.x; at < size; at += WARP) low_sum += plain[at], high_sum += (size - at) * plain[at];
    low_sum = (1 + __shfl_sync(ALL_LANES, running_sum(low_sum), WARP - 1)) % ADLER_PRIME;
    high_sum = (size + __shfl_sync(ALL_LANES, running_sum(high_sum % ADLER_PRIME), WARP - 1)) % ADLER_PRIME;

    for (u32 symbol = threadIdx.x; symbol < ALL_SYMBOLS; symbol += WARP) block.counts[symbol] = 0;
    __syncwarp();
    const auto count = [&](u32 symbol, u32, u32 bits) { block.counts[symbol]++, extra_bits += bits; };
    if (threadIdx.x == 0) block.parse(plain, size, matches, count);
    u32 fixed_bits = extra_bits;
    block.choose_lengths(0, 286, MAX_CODE_BITS);
    block.choose_lengths(DISTANCES, 30, MAX_CODE_BITS);
    const u32 literals = block.last_used(0, 286), distances = block.last_used(DISTANCES, 30);
    if (threadIdx.x == 0) block.describe(literals, distances, count);
    block.choose_lengths(DESCRIBERS, 19, 7);
    if (threadIdx.x) return;

    u32 describers = 19;
    while (describers > 4 && !block.lengths[DESCRIBERS + LENGTH_ORDER[describers - 1]]) describers--;
    u32 own_bits = 14 + 3 * describers + extra_bits;
    for (u32 symbol = 0; symbol < ALL_SYMBOLS; symbol++) {
        own_bits += block.counts[symbol] * block.lengths[symbol];
        fixed_bits += symbol < DESCRIBERS ? block.counts[symbol] * fixed_length(symbol) : 0;
    }
    const u32 kind = min(own_bits, fixed_bits) >= 8 * size + 37 ? STORED_BLOCK : own_bits < fixed_bits ? DYNAMIC_BLOCK : FIXED_BLOCK;
    StreamWriter writer = {memory + task.stream, 0, 0};
    writer.put(0x9C78 | (1 | kind << 1) << 16, 19);
    const auto write = [&](u32 symbol, u32 extra, u32 bits) { writer.put(block.codes[symbol] | extra << block.lengths[symbol], block.lengths[symbol] + bits); };
    if (kind == STORED_BLOCK) {
        writer.align();
        writer.put(size | ~size << 16, 32);
        for (u32 at = 0; at < size; at++) writer.put(plain[at], 8);
    } else {
        for (u32 symbol = 0; symbol < DESCRIBERS && kind == FIXED_BLOCK; symbol++) block.lengths[symbol] = fixed_length(symbol);
        block.assign_codes(0, kind == FIXED_BLOCK ? DISTANCES : 286);
        block.assign_codes(DISTANCES, 30);
        if (kind == DYNAMIC_BLOCK) {
            block.assign_codes(DESCRIBERS, 19);
            writer.put((literals - 257) | (distances - 1) << 5 | (describers - 4) << 10, 14);
            for (u32 place = 0; place < describers; place++) writer.put(block.lengths[DESCRIBERS + LENGTH_ORDER[place]], 3);
            block.describe(literals, distances, write);
        }
        block.parse(plain, size, matches, write);
    }
    writer.align();
    writer.put(big_endian(high_sum << 16 | low_sum), 32);
    tasks[blockIdx.x].stream_bytes = writer.out - (memory + task.stream);
}
