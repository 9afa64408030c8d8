# shellcheck shell=bash
# What every script for a machine with a GPU sources first, with the binary as its first argument.
# They install nothing. Data lives on the tmpfs /dev/shm, or under $TMPFS.
QUERN=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
export TMPDIR=${TMPFS:-/dev/shm}
source tests/interop/suite.sh

# Where real files are found. Python's packages are the bulk on a machine that has PyTorch.
read -ra REAL_FOLDERS <<<"${REAL_FOLDERS:-$(python3 -c 'import site; print(site.getsitepackages()[0])') /usr/include}"
[[ ! -d /usr/local/cuda ]] || REAL_FOLDERS+=(/usr/local/cuda/)
export MINIO_ROOT_USER=benchmark MINIO_ROOT_PASSWORD=benchmark-secret MINIO_UPDATE=off MINIO_BROWSER=off

# real_files TEST...: the paths that pass find's tests.
real_files() {
    find "${REAL_FOLDERS[@]}" -type f "$@" | sort || true
}

source_files() {
    real_files \( -name '*.py' -o -name '*.h' -o -name '*.hpp' -o -name '*.cuh' \) "$@"
}

# Prints the path of 1 GiB of real files: half source code and half compiled libraries. It is kept for the next script.
corpus() {
    local file=$TMPDIR/quern-corpus.tar
    if [[ ! -e $file ]]; then
        head --bytes 512M <(source_files -size +0 | tar --create --files-from - 2>/dev/null || true) >"$file.part"
        head --bytes 1G <(real_files -name '*.so' -size -80M | tar --create --files-from - 2>/dev/null || true) >>"$file.part"
        truncate --size '<1G' "$file.part"
        mv "$file.part" "$file"
    fi
    echo "$file"
}

# start_engine NAME MODE [TOML]: a daemon with default settings but for these. It keeps NAME's earlier data.
start_engine() {
    echo "${3:-}" >"$SCRATCH/$1.toml"
    start_quern "$1" --engine "$2" --config "$SCRATCH/$1.toml"
}

# start_minio: sets MINIO_FLAGS, which point `quern bench http` at it.
start_minio() {
    local address
    address=127.0.0.1:$(free_port)
    start_server minio minio server --quiet --address "$address" "$SCRATCH/minio-data"
    await_server curl --silent --fail "http://$address/minio/health/cluster"
    # shellcheck disable=SC2034
    MINIO_FLAGS=(--s3-endpoint "http://$address" --s3-access-key "$MINIO_ROOT_USER" --s3-secret-key "$MINIO_ROOT_PASSWORD")
}

# warm_up [FLAG...]: any server is slower while it first touches its buffers.
warm_up() {
    quern bench http "$(corpus)" --max-corpus 256MiB --sizes 8MiB --total 256MiB --phases put-new,get "$@" >/dev/null
}

# Stops the newest server, which must end well.
stop_newest() {
    kill "${SERVER_PIDS[-1]}"
    wait "${SERVER_PIDS[-1]}"
    unset 'SERVER_PIDS[-1]'
}

# discard_server NAME: stops the newest server and removes NAME's data.
discard_server() {
    stop_newest
    rm -rf "$SCRATCH/$1-data"
}

# metric PATTERN: the sum of the series that start so.
metric() {
    curl --silent --fail "$QUERN_SERVER/metrics" | awk -v start="^$1" '$0 ~ start { sum += $NF } END { printf "%.12g\n", sum }'
}

# time_job JOB: runs it, and prints the seconds in its own record, which the command's polling does not blur.
time_job() {
    quern "$1" --json | python3 -c 'import json, sys
from datetime import datetime
run = json.load(sys.stdin)
print((datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["started"])).total_seconds())'
}

# by_label METRIC: its series on one line.
by_label() {
    curl --silent --fail "$QUERN_SERVER/metrics" | awk -F '[" ]' "/^$1{/"' { printf " %s %.3g", $2, $NF } END { print "" }'
}

# timed_repack LABEL: runs one, and prints its figures. Those by stage count from the daemon's start.
timed_repack() {
    local cpu_before bytes_before seconds
    cpu_before=$(metric process_cpu_seconds_total) bytes_before=$(metric quern_repack_bytes_total)
    seconds=$(time_job repack)
    awk "BEGIN { printf \"$1: %.2f s, %.2f GB/s, %.2f CPU-s, %.1f MB stored, %d of %d chunks are deltas\n\", \
        $seconds, ($(metric quern_repack_bytes_total) - $bytes_before) / 1e9 / $seconds, \
        $(metric process_cpu_seconds_total) - $cpu_before, \
        $(metric quern_stored_bytes) / 1e6, $(metric quern_delta_chunks), $(metric 'quern_chunks ') }"
    echo "  thread-seconds:$(by_label quern_repack_seconds_total)"
    echo "  lane-seconds:$(by_label quern_recode_gpu_seconds_total)"
    echo "  bytes encoded:$(by_label quern_recode_bytes_total)"
}

# holds PROMISE CONDITION: the condition is awk's.
holds() {
    expect "$1 ($2)" 1 "$(awk "BEGIN { print ($2) }")"
}
