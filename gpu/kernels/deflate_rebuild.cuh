// From a view, which may be damaged, back to its chunk.
//
// A block takes one chunk, zeroes it, and reads the view in strips. Each thread ORs its tokens' bits into place.
// It is bound by the latency of a token, and in a zip of small files by the headers.
#pragma once
#include "deflate_format.cuh"

constexpr u32 REBUILD_STRIP_BYTES = 68;

struct CopyTask {
    u32 from;
    u32 from_bytes;
    u32 to;
    u32 to_bytes;
};

// Each cell has some bits, and their number in its last byte.
struct Spelling {
    BlockHeader header;
    u32 literals[512];  // and then the lengths, with their extra bits
    u32 distances[32];
    u32 end;

    __device__ void clear() {
        __syncthreads();
        for (u32 i = threadIdx.x; i < 512; i += LENS_THREADS) literals[i] = 0;
        if (threadIdx.x < 32) distances[threadIdx.x] = 0;
        if (threadIdx.x == 0) end = 0;
        __syncthreads();
    }

    __device__ bool learn(const u8* bytes, u32 limit) {
        clear();
        if (threadIdx.x < WARP) header.parse(bytes, 0, limit);
        __syncthreads();
        if (!header.has_codes()) return false;
        header.literals.visit([&](u32 cell, u32 code) {
            const u32 symbol = cell >> 4, width = cell & 15;
            if (symbol <= END_OF_BLOCK) (symbol < END_OF_BLOCK ? literals[symbol] : end) = width << 24 | code;
            if (symbol <= END_OF_BLOCK || symbol > 285) return;
            const Span span = Span::of_length(symbol - 257);
            for (u32 more = 0; more < (1u << span.extra) - (symbol == 284); more++) {
                literals[256 + span.least + more] = (width + span.extra) << 24 | more << width | code;
            }
        });
        header.distances.visit([&](u32 cell, u32 code) { distances[cell >> 4] = (cell & 15) << 24 | code; });
        __syncthreads();
        return true;
    }
};

// ORs bits into aligned words, so that neighbours may share one. It drops what would lie past `limit`.
struct BitSink {
    u32* words;
    u32 skew;
    u32 limit;

    __device__ __forceinline__ void put(u32 at, u64 bits, u32 width) const {
        if (at + width > limit || !bits) return;
        u32* word = words + (at + skew) / 32;
        const u32 shift = (at + skew) % 32;
        const u64 rest = bits >> (32 - shift);
        atomicOr(word, (u32)bits << shift);
        if ((u32)rest) atomicOr(word + 1, (u32)rest);
        if (rest >> 32) atomicOr(word + 2, (u32)(rest >> 32));
    }
};

// It stops early at whatever makes no sense. The chunk's hash is the check.
extern "C" __global__ void __launch_bounds__(LENS_THREADS) rebuild_chunks(u8* memory, const CopyTask* tasks) {
    __shared__ Spelling spelling;
    const CopyTask task = tasks[blockIdx.x];
    const u8* view = memory + task.from;
    const BitSink sink = {(u32*)(memory + task.to / 4 * 4), task.to % 4 * 8, 8 * task.to_bytes};
    for (u32 at = threadIdx.x; at < task.to_bytes; at += LENS_THREADS) memory[task.to + at] = 0;
    spelling.clear();

    for (Progress all = {}; all.at < task.from_bytes && all.made <= sink.limit;) {
        const u64 record = load_unaligned(view + all.at);
        const u32 kind = record >> 8 & 0xFF, count = record >> 16 & 0xFFFFFF, bytes = (count + 7) / 8;
        if ((record & 0xFF) == ESCAPE && kind == VIEW_END) {
            if (threadIdx.x == 0) sink.put(all.made, spelling.end & 0xFFFFFF, spelling.end >> 24);
            all = {all.at + 2, all.made + (spelling.end >> 24)};
        } else if ((record & 0xFF) == ESCAPE && kind < ESCAPE) {
            const u8* bits = view + all.at + 5;
            if (kind > VIEW_TABLE || all.at + 5 + bytes > task.from_bytes || (kind != VIEW_RAW && !spelling.learn(bits, 8 * bytes))) return;
            for (u32 bit = 32 * threadIdx.x; kind != VIEW_TABLE && bit < count; bit += 32 * LENS_THREADS) {
                const u32 width = min(count - bit, 32u);
                sink.put(all.made + bit, peek_bits(bits, bit) & ((1ull << width) - 1), width);
            }
            all = {all.at + 5 + bytes, all.made + (kind == VIEW_TABLE ? 0 : count)};
        } else {
            all = walk_in_strips({all.at, all.made}, REBUILD_STRIP_BYTES, [&](u32 at, u32 to, u32 made, bool writes) -> Progress {
                while (at < to) {
                    if (at >= task.from_bytes) return {at, made, true};
                    const u32 token = load_unaligned(view + at), first = token & 0xFF, second = token >> 8 & 0xFF;
                    if (first == ESCAPE && second < ESCAPE) return {at, made, true};
                    const u32 cell = spelling.literals[first < ESCAPE ? first : first == ESCAPE ? second : 256 + (token >> 16 & 0xFF)];
                    u64 bits = cell & 0xFFFFFF;
                    u32 width = cell >> 24;
                    if (first >= MATCH_FLAG) {
                        const u32 distance = (first & 0x7F) << 8 | second, extra = highest_bit(distance | 2) - 1;
                        const u32 code = spelling.distances[2 * extra + (distance >> extra)];
                        bits |= (u64)((code & 0xFFFFFF) | low_bits(distance, extra) << (code >> 24)) << width;
                        width += (code >> 24) + extra;
                    }
                    if (writes) sink.put(made, bits, width);
                    at += first < ESCAPE ? 1 : first == ESCAPE ? 2 : 3;
                    made += width;
                }
                return {at, made, false};
            });
        }
    }
}
