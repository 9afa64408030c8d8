// The literals of a zstd block: a Huffman code, its description, and four streams.
//
// One warp does it. All lanes count and sort, one builds the code, and four write the streams.
#pragma once
#include "zstd_fse.cuh"

constexpr u32 MIN_HUFFMAN_LITERALS = 64;
constexpr u32 MAX_PLAIN_WEIGHTS = 128;

struct Huffman {
    u32 counts[4][256];  // by stream
    u32 totals[256];
    u8 rarest_first[256];
    u32 node_counts[512];
    u16 depths[512];
    u8 weights[256];
    u16 first_cells[256];
    u32 codes[256];  // the code's bits, and above them its length
    u32 stream_bits[4];
    u8 description[256];
    u32 description_bytes;  // 0 if there is no code
};

// Leaves the code lengths of `used` symbols in `depths`, and returns the longest. `count_of` gives them from the rarest
// on. Rare symbols count as more common until it fits. The arrays have room for twice as many.
template <typename Counts>
__device__ u32 limit_depths(Counts count_of, u32 used, u32 most_bits, u32* node_counts, u16* depths) {
    const u32 root = 2 * used - 2;
    u16* parents = depths;
    for (u32 least = 1;; least += least / 2 + 1) {
        for (u32 leaf = 0; leaf < used; leaf++) node_counts[leaf] = max(least, count_of(leaf));
        for (u32 leaf = 0, inner = used, node = used; node <= root; node++) {
            u32 sum = 0;
            for (u32 i = 0; i < 2; i++) {
                const bool takes_leaf = leaf < used && (inner == node || node_counts[leaf] <= node_counts[inner]);
                const u32 child = takes_leaf ? leaf++ : inner++;
                sum += node_counts[child];
                parents[child] = node;
            }
            node_counts[node] = sum;
        }
        depths[root] = 0;
        for (u32 node = root; node--;) depths[node] = depths[parents[node]] + 1;
        if (depths[0] <= most_bits) return depths[0];
    }
}

// Sets the weights, and returns the longest code's length.
__device__ u32 weigh_symbols(Huffman& code, u32 used) {
    const u8* leaves = code.rarest_first + 256 - used;
    const u32 longest = limit_depths([&](u32 leaf) { return code.totals[leaves[leaf]]; }, used, MAX_HUFFMAN_BITS, code.node_counts, code.depths);
    for (u32 leaf = 0; leaf < used; leaf++) code.weights[leaves[leaf]] = longest + 1 - code.depths[leaf];
    return longest;
}

// Describes the first `listed` weights, which imply the last one. Returns the size, or 0 if no form fits.
__device__ u32 describe_weights(const u8* weights, u32 listed, FseEncoder& encoder, u8* out) {
    __shared__ u32 counts[MAX_HUFFMAN_BITS + 1];
    for (u32 weight = 0; weight <= MAX_HUFFMAN_BITS; weight++) counts[weight] = 0;
    for (u32 i = 0; i < listed; i++) counts[weights[i]]++;
    const u32 plain_bytes = (listed + 1) / 2;
    if (counts[weights[0]] < listed) {
        share_out(encoder.shares, counts, MAX_HUFFMAN_BITS + 1, listed, WEIGHTS_LOG);
        encoder.build();
        BitWriter writer = {describe(encoder.shares, out + 1)};
        // Two states take turns, and the one for even places is read first.
        u32 state = encoder.start(weights[listed - 1]), other = encoder.start(weights[listed - 2]);
        for (u32 i = listed - 2; i--;) {
            encoder.put(writer, state, weights[i]);
            const u32 used = state;
            state = other;
            other = used;
        }
        encoder.finish(writer, state);
        encoder.finish(writer, other);
        const u32 coded_bytes = writer.finish_with_mark() - (out + 1);
        out[0] = coded_bytes;
        if (coded_bytes < plain_bytes) return 1 + coded_bytes;
    }
    if (listed > MAX_PLAIN_WEIGHTS) return 0;
    out[0] = 127 + listed;
    for (u32 i = 0; i < listed; i += 2) out[1 + i / 2] = weights[i] << 4 | (i + 1 < listed ? weights[i + 1] : 0);
    return 1 + plain_bytes;
}

__device__ void build_code(Huffman& code, FseEncoder& encoder) {
    u32 used = 0, last = 0;
    for (u32 symbol = 0; symbol < 256; symbol++) {
        code.weights[symbol] = 0;
        if (code.totals[symbol]) used++, last = symbol;
    }
    code.description_bytes = 0;
    if (used < 2) return;
    const u32 longest = weigh_symbols(code, used);
    place_symbols(code.weights, last + 1, code.first_cells);
    for (u32 symbol = 0; symbol < 256; symbol++) {
        const u32 weight = code.weights[symbol];
        code.codes[symbol] = weight ? code.first_cells[symbol] >> (weight - 1) | (longest + 1 - weight) << 16 : 0;
    }
    code.description_bytes = describe_weights(code.weights, last, encoder, code.description);
}

// Returns the section's end, or null if Huffman coding does not pay.
__device__ u8* write_coded_literals(u8* out, const u8* literals, u32 count, FseEncoder& encoder) {
    __shared__ Huffman code;
    const u32 lane = threadIdx.x, quarter = (count + 3) / 4;
    for (u32 i = lane; i < 4 * 256; i += WARP) code.counts[i / 256][i % 256] = 0;
    if (lane < 4) code.stream_bits[lane] = 0;
    __syncwarp();
    for (u32 at = 8 * lane; at < count; at += 8 * WARP) {
        u64 bytes = load_unaligned(literals + at);
        for (u32 i = at; i < min(count, at + 8); i++, bytes >>= 8) {
            atomicAdd(&code.counts[(i >= quarter) + (i >= 2 * quarter) + (i >= 3 * quarter)][bytes & 0xFF], 1u);
        }
    }
    __syncwarp();
    for (u32 i = lane; i < 256; i += WARP) code.totals[i] = code.counts[0][i] + code.counts[1][i] + code.counts[2][i] + code.counts[3][i];
    __syncwarp();
    for (u32 symbol = lane; symbol < 256; symbol += WARP) {
        const u32 key = code.totals[symbol] << 8 | symbol;
        u32 rank = 0;
        for (u32 other = 0; other < 256; other++) rank += (code.totals[other] << 8 | other) < key;
        code.rarest_first[rank] = symbol;
    }
    __syncwarp();
    if (lane == 0) build_code(code, encoder);
    __syncwarp();
    if (code.description_bytes == 0) return nullptr;

    u32 bits = 0;
    for (u32 symbol = lane / 4; symbol < 256; symbol += WARP / 4) bits += code.counts[lane % 4][symbol] * (code.codes[symbol] >> 16);
    atomicAdd(code.stream_bits + lane % 4, bits);
    __syncwarp();
    u32 coded_bytes = code.description_bytes + 6, own_start = 0;
    for (u32 stream = 0; stream < 4; stream++) {
        if (stream == lane) own_start = coded_bytes;
        coded_bytes += code.stream_bits[stream] / 8 + 1;
    }
    if (coded_bytes + count / 64 + 2 >= count) return nullptr;

    const u32 form = count < 1 << 10 ? 1 : count < 1 << 14 ? 2 : 3, size_bits = 6 + 4 * form;
    if (lane == 0) store_bytes(out, HUFFMAN_LITERALS | form << 2 | count << 4 | (u64)coded_bytes << (4 + size_bits), 2 + form);
    out += 2 + form;
    for (u32 i = lane; i < code.description_bytes; i += WARP) out[i] = code.description[i];
    if (lane < 3) store_bytes(out + code.description_bytes + 2 * lane, code.stream_bits[lane] / 8 + 1, 2);
    if (lane < 4) {
        BitWriter writer = {out + own_start};
        const u32 from = lane * quarter;
        for (u32 end = min(count, from + quarter); end > from; end -= min(8u, end - from)) {
            const u64 bytes = load_unaligned(literals + end - 8);
#pragma unroll
            for (u32 i = 0; i < 8; i++) {
                const u32 coded = i < end - from ? code.codes[bytes >> (56 - 8 * i) & 0xFF] : 0;
                writer.put(coded & 0xFFFF, coded >> 16);
            }
        }
        writer.finish_with_mark();
    }
    return out + coded_bytes;
}

// Returns the section's end.
__device__ u8* write_literals_section(u8* out, const u8* literals, u32 count, FseEncoder& encoder) {
    u8* end = count >= MIN_HUFFMAN_LITERALS ? write_coded_literals(out, literals, count, encoder) : nullptr;
    if (end) return end;
    const u32 header_bytes = count < 1 << 5 ? 1 : count < 1 << 12 ? 2 : 3;
    if (threadIdx.x == 0) store_bytes(out, header_bytes == 1 ? count << 3 : (header_bytes == 2 ? 1 : 3) << 2 | count << 4, header_bytes);
    copy_run(out + header_bytes, literals, count);
    return out + header_bytes + count;
}
