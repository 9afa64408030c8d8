// Checks new LZ4 blocks, and sends those that pass to host memory.
//
// A block of threads takes one LZ4 block, a warp each part of it. A warp decodes its sequences and
// compares every byte that they produce with the chunk. If the earlier bytes are right, a match's source
// is the chunk itself, so parts need not wait for each other; each must end exactly at the next one's
// mark, so the marks need no trust. It is bound by the chain of dependent loads from one token to the next.
#pragma once
#include "lz4_pack.cuh"

__device__ __forceinline__ u32 difference(const u8* one, const u8* other, u32 count, u32 lane) {
    u32 bits = 0;
#pragma unroll 1
    for (u32 i = lane; i < count; i += WARP) bits |= one[i] ^ other[i];
    return bits;
}

__device__ __forceinline__ bool part_is_wrong(const u8* chunk, u32 size, const u8* block, u32 block_size, Mark at, Mark end) {
    const u32 lane = threadIdx.x % WARP;
    u32 wrong_bits = 0;
    while (at.packed < end.packed) {
        Sequence sequence;
        if (at.plain > size || !read_sequence(block, block_size, at.packed, sequence) || !may_begin_at(sequence, at.plain, size)) return true;
        wrong_bits |= difference(chunk + at.plain, block + sequence.literals_at, sequence.literals, lane);
        at.plain += sequence.literals;
        if (!sequence.match) break;
        wrong_bits |= difference(chunk + at.plain, chunk + at.plain - sequence.distance, sequence.match, lane);
        at.plain += sequence.match;
    }
    return wrong_bits || at.packed != end.packed || at.plain != end.plain;
}

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
check_blocks(const u8* batch, u8* scratch, PackTask* tasks, u32* output_bytes, u8* output) {
    __shared__ u32 packed_start;
    const PackTask task = fetch_task(tasks);
    if (task.packed_size == 0) return;
    MarkedBlock* block = (MarkedBlock*)(scratch + task.scratch);

    const Mark first = block->marks[0], last = block->marks[PARTS + 1];
    bool wrong = first.packed || first.plain || last.packed != task.packed_size || last.plain != task.size;
    for (u32 part = threadIdx.x / WARP; part <= PARTS; part += PARTS) {
        wrong |= part_is_wrong(batch + task.start, task.size, block->bytes(), task.packed_size, block->marks[part], block->marks[part + 1]);
    }
    if (__syncthreads_or(wrong)) {
        if (threadIdx.x == 0) tasks[blockIdx.x].packed_size = NONE;
        return;
    }
    const u32 vectors = (task.packed_size + 15) / 16;
    if (threadIdx.x == 0) tasks[blockIdx.x].packed_start = packed_start = atomicAdd(output_bytes, 16 * vectors);
    __syncthreads();
    for (u32 i = threadIdx.x; i < vectors; i += PACK_THREADS) ((uint4*)(output + packed_start))[i] = ((const uint4*)block->bytes())[i];
}
