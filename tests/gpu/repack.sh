#!/usr/bin/env bash
# repack.sh BINARY [PART...]: the speed figures of docs/repack.md. The parts are `speed`, `lone`, `uploads`
# and `matchers`; the first two run by default. The data is TAR_MIB of real files, archived twice with different dates.
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"
shift
TAR_MIB=${TAR_MIB:-2048}
(($# > 0)) || set -- speed lone

# Small files first, since each brings a header with a date.
{ real_files -size -1025k -printf '%p\t%s\n' && real_files -size +1024k -size -80M -printf '%p\t%s\n'; } |
    awk -F '\t' "bytes < $TAR_MIB * 2^20 { bytes += \$2; print \$1 }" >files
xargs --delimiter '\n' --max-procs 16 --max-args 500 cat <files >/dev/null

# for_both COMMAND: runs it for the two years at once, with {} as the year.
for_both() {
    printf '%s\n' 2024 2025 | xargs --max-procs 2 -I{} bash -o pipefail -c "$1"
}

for_both 'tar --create --absolute-names --mtime {}-01-01 --files-from files --file {}.tar'
TAR_BYTES=$(stat --format %s 2024.tar)
start_engine uploaded auto 'repack.idle = "off"'
for year in 2024 2025; do
    curl --silent --fail --upload-file $year.tar "$QUERN_SERVER/v1/buckets/default/names/$year" >/dev/null
done
echo "two archives of $(wc --lines <files) files and $TAR_BYTES bytes: $(metric quern_unique_bytes) unique, $(metric quern_stored_bytes) stored"
stop_newest

# start_copy MODE: a daemon on a copy of the uploaded store.
start_copy() {
    cp --recursive uploaded-data copy-data
    start_engine copy "$1" 'repack.idle = "off"'
}

# get_speed NAME: GB/s over 16 connections that each read one range twice.
get_speed() {
    local part=$((TAR_BYTES / 16)) started=$EPOCHREALTIME url=$QUERN_SERVER/v1/buckets/default/names/$1 index
    for ((index = 0; index < 16; index++)); do echo "$((index * part))-$((index * part + part - 1))"; done |
        xargs -P 16 -I{} curl --silent --fail --range {} "$url" "$url" >/dev/null
    awk "BEGIN { printf \"%.2f\", 2 * $TAR_BYTES / 1e9 / ($EPOCHREALTIME - $started) }"
}

# In mode auto a repack always uses the GPU. What that wrote is then read back through libzstd.
part_speed() {
    local mode before
    for mode in auto cpu; do
        start_copy $mode
        get_speed 2024 >/dev/null
        before="$(get_speed 2024), $(get_speed 2025)"
        timed_repack $mode
        echo "  GET of the two, GB/s: $before before, and $(get_speed 2024), $(get_speed 2025) after"
        echo "  bytes downloaded:$(by_label quern_download_decoded_bytes_total)"
        holds "no card was retired" "$(metric quern_gpu_retirements_total) == 0"
        if [[ $mode == auto ]]; then
            stop_newest
            start_engine copy cpu
            for_both "curl --silent --fail $QUERN_SERVER/v1/buckets/default/names/{} | cmp - {}.tar"
        fi
        discard_server copy
    done
}

uploads_have_begun() {
    (($(metric quern_objects) > 2))
}

start_repack() {
    curl --silent --fail --request POST "$QUERN_SERVER/v1/jobs/repack" >/dev/null
}

repack_state() {
    echo "$(metric quern_repack_bytes_total) bytes repacked, and $(metric 'quern_job_running{kind="repack"') repack running"
}

lone_upload() {
    head --bytes 128K /dev/urandom >lone
    curl --silent --fail --output /dev/null --write-out '%{time_total}\n' --header Expect: \
        --upload-file lone "$QUERN_SERVER/v1/buckets/default/names/lone"
}

# Uploads so rare that each meets a repack at full speed. It prints their milliseconds.
lone_uploads() {
    for _ in {1..8}; do sleep 0.3 && lone_upload; done | awk '{ printf "%.1f ", $1 * 1000 }'
}

# The same uploads, alone and beside a repack that is started once they have begun.
part_uploads() {
    local beside bench
    for beside in nothing repack repack nothing; do
        start_copy auto
        quern bench http 2024.tar --max-corpus 256MiB --sizes 128KiB --connections 8 --total "$((3 * TAR_MIB))MiB" \
            --max-objects 100000 --phases put-new --keep --json >load.json &
        bench=$!
        await_server uploads_have_begun
        [[ $beside == nothing ]] || start_repack
        wait $bench
        echo "uploads beside $beside: $(grep -oE '"(seconds|p50_ms|p99_ms)": *[0-9.e-]+' load.json | xargs); $(repack_state)"
        discard_server copy
    done
}

part_lone() {
    local alone
    start_copy auto
    lone_upload >/dev/null
    alone=$(lone_uploads)
    start_repack
    echo "lone uploads, ms: ${alone}alone, and $(lone_uploads)beside a repack; $(repack_state)"
    discard_server copy
}

part_matchers() {
    nvcc -O2 -std=c++17 -arch=native -o matchers "$PROJECT/tests/gpu/matchers.cu"
    ./matchers 2024.tar
}

for part; do
    echo "== $part, after $SECONDS s"
    "part_$part"
done
