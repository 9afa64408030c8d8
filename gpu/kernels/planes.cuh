// The float lens both ways, as `lens::floats` defines it, and plain copies within the card.
//
// A block takes one chunk, with a thread on each element. Both are bound by their loads and stores of single bytes.
#pragma once
#include "deflate_rebuild.cuh"

constexpr u32 PLANE_THREADS = 256;

struct PlaneTask {
    u32 chunk;
    u32 size;
    u32 planes;
    u32 base;
    u32 base_size;
    int shift;
    u32 width;
    u32 lead;
    u32 is_join;
};

// Bytes outside the source are zeros.
__device__ __forceinline__ u32 element_at(const u8* source, u32 size, long long at, u32 width) {
    u32 element = 0;
    for (u32 i = 0; i < width; i++) element |= at + i >= 0 && at + i < size ? (u32)source[at + i] << 8 * i : 0;
    return element;
}

extern "C" __global__ void __launch_bounds__(PLANE_THREADS) turn_planes(u8* memory, const PlaneTask* tasks) {
    const PlaneTask task = tasks[blockIdx.x];
    const u32 count = (task.lead + task.size + task.width - 1) / task.width, top = 8 * task.width - 1;
    for (u32 index = threadIdx.x; index < count; index += PLANE_THREADS) {
        const long long at = (long long)index * task.width - task.lead;
        const u32 base = element_at(memory + task.base, task.base_size, at + task.shift, task.width);
        u8* planes = memory + task.planes + index;
        u32 own = 0;
        if (task.is_join) {
            for (u32 i = 0; i < task.width; i++) own |= (u32)planes[i * count] << 8 * i;
            own = task.base_size ? base + (own >> 1 ^ 0 - (own & 1)) : own >> 1 | own << top;
            for (u32 i = 0; i < task.width; i++) {
                if (at + i >= 0 && at + i < task.size) memory[task.chunk + at + i] = own >> 8 * i;
            }
        } else {
            own = element_at(memory + task.chunk, task.size, at, task.width) - base;
            own = task.base_size ? own << 1 ^ 0 - (own >> top & 1) : own << 1 | own >> top;
            for (u32 i = 0; i < task.width; i++) planes[i * count] = own >> 8 * i;
        }
    }
}

extern "C" __global__ void __launch_bounds__(PLANE_THREADS) copy_extents(u8* memory, const CopyTask* tasks) {
    const CopyTask task = tasks[blockIdx.x];
    for (u32 at = threadIdx.x; at < task.to_bytes; at += PLANE_THREADS) memory[task.to + at] = memory[task.from + at];
}
