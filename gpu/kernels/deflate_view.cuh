// From a chunk to its view through the deflate lens, byte for byte as the CPU makes it.
//
// A block takes one chunk. Its first warp parses each block's header, all fill the tables, and they
// read the tokens in strips. It is bound by the latency of a token, and in a zip of small files by the headers.
#pragma once
#include "deflate_format.cuh"

constexpr u32 MAX_HEADERS = 2048;
constexpr u32 MAX_GZIP_TEXT_BYTES = 256;
constexpr u32 MAX_TOKEN_BITS = 48;
constexpr u32 LITERAL_TABLE_BITS = 10;
constexpr u32 DISTANCE_TABLE_BITS = 9;
constexpr u32 VIEW_STRIP_BITS = 544;
constexpr u32 UNCHANGED = NONE - 1;
enum : u32 { GOES_ON, BLOCK_END, CHUNK_END, NO_TOKEN };

struct Survey {
    u32 view_bytes;
    u32 coded_bits;
    u32 first_header;
    u32 last_header;
    u32 last_token;
};

// What does not fit the room is counted, and not written.
struct ViewTask {
    u32 chunk;
    u32 size;
    u32 start;
    u32 header;
    u32 header_bytes;
    u32 view;
    u32 room;
    Survey survey;
};

struct ViewTables {
    BlockHeader header;
    u16 literals[1 << LITERAL_TABLE_BITS];
    u16 distances[1 << DISTANCE_TABLE_BITS];

    template <u32 SYMBOLS>
    __device__ static void fill(u16* table, u32 bits, const Code<SYMBOLS>& code) {
        for (u32 i = threadIdx.x; i < 1u << bits; i += LENS_THREADS) table[i] = 0;
        __syncthreads();
        code.visit([&](u32 cell, u32 first) {
            for (u32 i = first; (cell & 15) <= bits && i < 1u << bits; i += 1 << (cell & 15)) table[i] = cell;
        });
        __syncthreads();
    }

    __device__ void parse(const u8* bytes, u32 bit, u32 limit) {
        __syncthreads();
        if (threadIdx.x < WARP) header.parse(bytes, bit, limit);
        __syncthreads();
        if (!header.has_codes()) return;
        fill(literals, LITERAL_TABLE_BITS, header.literals);
        fill(distances, DISTANCE_TABLE_BITS, header.distances);
    }
};

// A token's bytes in the view, how many they are, and its width in bits. No token has no bytes.
struct Token {
    u32 bytes;
    u32 length;
    u32 width;
};

__device__ __forceinline__ Token read_token(const ViewTables& tables, u64 bits) {
    u32 cell = tables.literals[low_bits(bits, LITERAL_TABLE_BITS)];
    if (!cell) cell = tables.header.literals.decode(bits, LITERAL_TABLE_BITS + 1);
    const u32 symbol = cell >> 4;
    u32 width = cell & 15;
    if (!cell || symbol > 285) return {};
    if (symbol <= END_OF_BLOCK) return {symbol < ESCAPE ? symbol : ESCAPE | (symbol & 0xFF) << 8, symbol < ESCAPE ? 1u : 2u, width};
    const Span lengths = Span::of_length(symbol - 257);
    const u32 length = lengths.least + low_bits(bits >> width, lengths.extra);
    width += lengths.extra;
    cell = tables.distances[low_bits(bits >> width, DISTANCE_TABLE_BITS)];
    if (!cell) cell = tables.header.distances.decode(bits >> width, DISTANCE_TABLE_BITS + 1);
    if (!cell || cell >> 4 >= 30 || (length == 255 && lengths.extra)) return {};
    const Span distances = Span::of_distance(cell >> 4);
    width += cell & 15;
    const u32 distance = distances.least + low_bits(bits >> width, distances.extra);
    return {MATCH_FLAG | distance >> 8 | (distance & 0xFF) << 8 | length << 16, 3, width + distances.extra};
}

// The size of the gzip or zip header that `bytes` begin with, or 0.
__device__ u32 wrapper_bytes(const u8* bytes, u32 left) {
    const u32 magic = load_unaligned(bytes), flags = magic >> 24;
    const auto number = [&](u32 at) { return bytes[at] | (u32)bytes[at + 1] << 8; };
    if (magic == 0x04034B50) return left >= 30 && number(8) == 8 ? 30 + number(26) + number(28) : 0;
    if (left < 4 || (magic & 0xE0FFFFFF) != 0x088B1F || (flags & 4 && left < 12)) return 0;
    u32 length = flags & 4 ? 12 + number(10) : 10;
    for (u32 text = 8; text <= 16; text *= 2) {
        if (!(flags & text)) continue;
        const u32 limit = min(left, length + MAX_GZIP_TEXT_BYTES);
        while (length < limit && bytes[length]) length++;
        if (length++ >= limit) return 0;
    }
    return length + (flags & 2);
}

// All threads hold the same.
struct Viewer {
    const u8* chunk;
    u32 size;
    u8* view;
    u32 room;
    u32 filled;
    u32 viewed_to;
    Survey survey;

    __device__ void put_bits(u32 kind, const u8* source, u32 start, u32 end) {
        const u32 count = end - start, bytes = (count + 7) / 8;
        if (filled + 5 + bytes <= room) {
            if (threadIdx.x == 0) store_bytes(view + filled, ESCAPE | kind << 8 | (u64)count << 16, 5);
            for (u32 at = 4 * threadIdx.x; at < bytes; at += 4 * LENS_THREADS) {
                const u64 bits = peek_bits(source, start + 8 * at) & ((1ull << min(count - 8 * at, 32u)) - 1);
                store_bytes(view + filled + 5 + at, bits, min(bytes - at, 4u));
            }
        }
        filled += 5 + bytes;
    }

    __device__ void put_raw(u32 end) {
        const u32 aligned = min((viewed_to + 7) / 8 * 8, end);
        if (viewed_to < aligned) put_bits(VIEW_RAW, chunk, viewed_to, aligned);
        if (aligned < end) put_bits(VIEW_RAW, chunk, aligned, end);
        viewed_to = end;
    }

    __device__ u32 put_tokens(const ViewTables& tables) {
        const Progress all = walk_in_strips({viewed_to, filled, GOES_ON}, VIEW_STRIP_BITS, [&](u32 at, u32 to, u32 made, bool writes) -> Progress {
            if (at > 8 * size) return {at, made, CHUNK_END};
            while (at < to) {
                const Token token = read_token(tables, peek_bits(chunk, at));
                if (at + (token.length ? token.width : MAX_TOKEN_BITS) > 8 * size) return {at, made, CHUNK_END};
                if (!token.length || (writes && made >= 2 * size)) return {at, made, NO_TOKEN};
                if (writes && made + token.length <= room) store_bytes(view + made, token.bytes, token.length);
                at += token.width;
                made += token.length;
                if (token.bytes == ESCAPE) return {at, made, BLOCK_END};
            }
            return {at, made, GOES_ON};
        });
        survey.coded_bits += all.at - viewed_to;
        viewed_to = all.at;
        filled = all.made;
        return all.stop;
    }

    // The first bit of the next stream, or NONE.
    __device__ u32 find_stream(u32 from) const {
        for (; from < size; from += LENS_THREADS) {
            const u32 at = from + threadIdx.x, length = at < size ? wrapper_bytes(chunk + at, size - at) : 0;
            if (!__syncthreads_or(length)) continue;
            return 8 * least_in_block(at == least_in_block(length ? at : NONE) ? at + length : NONE);
        }
        return NONE;
    }

    __device__ void walk(ViewTables& tables, u32 bit, const u8* guide, u32 guide_bytes) {
        const BlockHeader& header = tables.header;
        tables.parse(guide, 0, 8 * guide_bytes);
        bool is_guided = bit <= 8 * size && header.has_codes();
        for (u32 searched_to = 0, headers = !is_guided; headers <= MAX_HEADERS; headers++, is_guided = false) {
            if (!is_guided) {
                if (bit == NONE) bit = find_stream(max(searched_to, (viewed_to + 7) / 8));
                if (bit == NONE) return;
                searched_to = (bit + 7) / 8;
                tables.parse(chunk, bit, filled < 2 * size ? 8 * size : 0);
                if (header.kind == NO_BLOCK && bit + MAX_HEADER_BITS > 8 * size) {
                    survey.last_header = bit;
                    return;
                }
                if (header.kind == STORED_BLOCK) searched_to = header.end / 8;
                if (header.kind == DYNAMIC_BLOCK) survey.first_header = min(survey.first_header, bit);
                if (!header.has_codes()) {
                    bit = header.kind == STORED_BLOCK && !header.is_final ? header.end : NONE;
                    continue;
                }
            }
            put_raw(bit);
            put_bits(is_guided ? VIEW_TABLE : VIEW_HEADER, is_guided ? guide : chunk, is_guided ? 0 : bit, header.end);
            if (!is_guided) viewed_to = header.end;
            const u32 stop = put_tokens(tables);
            if (stop == CHUNK_END) {
                survey.last_header = is_guided ? UNCHANGED : bit;
                survey.last_token = viewed_to;
                return;
            }
            bit = stop == BLOCK_END && !header.is_final ? viewed_to : NONE;
        }
    }
};

extern "C" __global__ void __launch_bounds__(LENS_THREADS) view_chunks(u8* memory, ViewTask* tasks) {
    __shared__ ViewTables tables;
    const ViewTask task = tasks[blockIdx.x];
    Viewer viewer = {memory + task.chunk, task.size, memory + task.view, task.room, 0, 0, {0, 0, NONE, NONE, NONE}};
    viewer.walk(tables, task.start, memory + task.header, task.header_bytes);
    viewer.put_raw(8 * task.size);
    viewer.survey.view_bytes = viewer.filled;
    __syncthreads();
    if (threadIdx.x == 0) tasks[blockIdx.x].survey = viewer.survey;
}
