// Turns a chunk's sequences into a standard zstd frame, and sends that to host memory.
//
// A warp takes one chunk. All lanes gather the literals and count codes, three build the FSE tables,
// and one writes the sequences. It is bound by the latency of that last step.
#pragma once
#include "zstd_literals.cuh"

constexpr u32 MAX_DESCRIPTION_BYTES = 96;

__device__ __forceinline__ u32 code_of(u32 field, u32 value) {
    if (field == OFFSET) return highest_bit(value);
    const u32 plain_codes = field == LITERALS ? 16 : 32, above_least = value - least_value(field, 0);
    if (above_least < plain_codes) return above_least;
    if (above_least >= 4 * plain_codes) return highest_bit(above_least) + (field == LITERALS ? 19 : 36);
    u32 code = plain_codes;
    while (least_value(field, code + 1) <= value) code++;
    return code;
}

// Copies the literals to the start of the scratch, and returns their number.
__device__ u32 gather_literals(u8* memory, const EncodeTask& task, const Fields* sequences, u32 (*counts)[MAX_CODES]) {
    u32 gathered = 0, plain = 0;
    for (u32 first = 0; first < task.sequences; first += WARP) {
        Fields own = {};
        if (first + threadIdx.x < task.sequences) {
            own = sequences[first + threadIdx.x];
#pragma unroll
            for (u32 field = 0; field < FIELDS; field++) atomicAdd(&counts[field][code_of(field, own[field])], 1u);
        }
        const u32 length = own[LITERALS] + own[MATCH];
        const u32 gathered_end = gathered + running_sum(own[LITERALS]), plain_end = plain + running_sum(length);
        copy_runs(memory, task.scratch + gathered_end - own[LITERALS], task.start + plain_end - length, own[LITERALS]);
        gathered = __shfl_sync(ALL_LANES, gathered_end, WARP - 1);
        plain = __shfl_sync(ALL_LANES, plain_end, WARP - 1);
    }
    copy_run(memory + task.scratch + gathered, memory + task.start + plain, task.size - plain);
    __syncwarp();
    return gathered + task.size - plain;
}

struct FieldCoder {
    FseEncoder encoder;
    u32 mode;
    u32 description_bytes;
    u8 description[MAX_DESCRIPTION_BYTES];

    // Takes whichever table makes the fewest bits, its description included.
    __device__ void choose(u32 field, const u32* counts, u32 total) {
        u32 used = 0, symbols = 0;
        for (u32 code = 0; code < CODE_COUNT[field]; code++) {
            if (counts[code]) used++, symbols = code + 1;
        }
        Shares& shares = encoder.shares;
        shares.predefine(field);
        const float predefined_bits = coded_bits(shares, counts, symbols);
        if (used == 1) {
            shares.give_all_to(description[0] = symbols - 1);
            description_bytes = 1;
        } else {
            const u32 log = max(max(MIN_FSE_LOG, highest_bit(used) + 2), highest_bit(total) - 1);
            share_out(shares, counts, symbols, total, min(log, (u32)MAX_LOG[field]));
            description_bytes = describe(shares, description) - description;
        }
        mode = used == 1 ? RUN_TABLE : DESCRIBED_TABLE;
        if (predefined_bits <= coded_bits(shares, counts, symbols) + 8 * description_bytes) {
            shares.predefine(field);
            mode = PREDEFINED_TABLE;
            description_bytes = 0;
        }
        encoder.build();
    }
};

// One field of one sequence, ready to be written.
struct Coded {
    u8 code;
    u8 width;
    u32 extra;
};

// Returns the section's end, to the first lane. The others prepare 32 sequences at a time for it.
__device__ u8* write_sequences(u8* out, const Fields* sequences, u32 count, const FieldCoder* coders) {
    __shared__ Coded ready[WARP][FIELDS];
    if (threadIdx.x == 0) {
        const u32 count_bytes = count < 128 ? 1 : count < 0x7F00 ? 2 : 3;
        const u32 two_bytes = (count >> 8) + 128 | (count & 0xFF) << 8;
        store_bytes(out, count_bytes == 1 ? count : count_bytes == 2 ? two_bytes : 255 | (count - 0x7F00) << 8, count_bytes);
        out += count_bytes;
        if (count) *out++ = coders[LITERALS].mode << 6 | coders[OFFSET].mode << 4 | coders[MATCH].mode << 2;
        for (u32 field = 0; count && field < FIELDS; field++) {
            for (u32 i = 0; i < coders[field].description_bytes; i++) *out++ = coders[field].description[i];
        }
    }
    if (count == 0) return out;

    BitWriter writer = {out};
    u32 states[FIELDS] = {};
    for (u32 left = count; left; left -= min(left, WARP)) {
        if (threadIdx.x < left) {
            const Fields own = sequences[left - 1 - threadIdx.x];
#pragma unroll
            for (u32 field = 0; field < FIELDS; field++) {
                const u32 code = code_of(field, own[field]);
                ready[threadIdx.x][field] = {(u8)code, (u8)extra_bits(field, code), own[field] - least_value(field, code)};
            }
        }
        __syncwarp();
        for (u32 i = 0; threadIdx.x == 0 && i < min(left, WARP); i++) {
            const Coded literals = ready[i][LITERALS], offset = ready[i][OFFSET], match = ready[i][MATCH];
            if (left - i == count) {
#pragma unroll
                for (u32 field = 0; field < FIELDS; field++) states[field] = coders[field].encoder.start(ready[i][field].code);
            } else {
                coders[OFFSET].encoder.put(writer, states[OFFSET], offset.code);
                coders[MATCH].encoder.put(writer, states[MATCH], match.code);
                coders[LITERALS].encoder.put(writer, states[LITERALS], literals.code);
            }
            writer.put(literals.extra | match.extra << literals.width, literals.width + match.width);
            writer.put(offset.extra, offset.width);
        }
        __syncwarp();
    }
    if (threadIdx.x != 0) return out;
    coders[MATCH].encoder.finish(writer, states[MATCH]);
    coders[OFFSET].encoder.finish(writer, states[OFFSET]);
    coders[LITERALS].encoder.finish(writer, states[LITERALS]);
    return writer.finish_with_mark();
}

// `sent_bytes` counts what `output` holds.
extern "C" __global__ void __launch_bounds__(WARP)
write_frames(u8* memory, EncodeTask* tasks, u32* sent_bytes, u8* output) {
    __shared__ u32 counts[FIELDS][MAX_CODES];
    __shared__ FieldCoder coders[FIELDS];
    const u32 lane = threadIdx.x;
    const EncodeTask task = tasks[blockIdx.x];
    const Fields* sequences = (const Fields*)(memory + task.scratch + task.room);
    for (u32 i = lane; i < FIELDS * MAX_CODES; i += WARP) counts[i / MAX_CODES][i % MAX_CODES] = 0;
    __syncwarp();

    const u32 literals = gather_literals(memory, task, sequences, counts);
    const u32 frame_start = task.scratch + (literals + 15) / 16 * 16;
    const u32 size_form = task.size < 256 ? 0 : task.size < 256 + (1 << 16) ? 1 : 2, size_bytes = 1 << size_form;
    u8* frame = memory + frame_start;
    u8* block = frame + 5 + size_bytes + 3;
    u8* end = write_literals_section(block, memory + task.scratch, literals, coders[0].encoder);
    __syncwarp();
    if (lane < FIELDS && task.sequences) coders[lane].choose(lane, counts[lane], task.sequences);
    __syncwarp();
    end = write_sequences(end, sequences, task.sequences, coders);

    const u32 frame_size = __shfl_sync(ALL_LANES, (u32)(end - frame), 0);
    const u32 size = frame_size < task.frame_limit ? frame_size : task.size;
    u32 sent_start = 0;
    if (lane == 0) {
        store_bytes(frame, FRAME_MAGIC | (u64)(SINGLE_SEGMENT | size_form << 6) << 32, 5);
        store_bytes(frame + 5, size_form == 1 ? task.size - 256 : task.size, size_bytes);
        store_bytes(block - 3, LAST_COMPRESSED_BLOCK | (end - block) << 3, 3);
        tasks[blockIdx.x].sent_start = sent_start = atomicAdd(sent_bytes, (size + 15) / 16 * 16);
        tasks[blockIdx.x].sent_size = size;
    }
    __syncwarp();
    const u8* source = size < task.size ? frame : memory + task.start;
    uint4* sent = (uint4*)(output + __shfl_sync(ALL_LANES, sent_start, 0));
    for (u32 at = 16 * lane; at < size; at += 16 * WARP) {
        const u64 low = load_unaligned(source + at), high = load_unaligned(source + at + 8);
        sent[at / 16] = {(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)};
    }
}
