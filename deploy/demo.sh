#!/usr/bin/env bash
# demo.sh BINARY: stores two versions of a gzipped archive in a throwaway daemon, and shows what the second one cost.
set -euo pipefail
QUERN=$(realpath "$1")
cd "$(dirname "$0")/.."
source deploy/shell/install.sh
command -v curl >/dev/null || apt_install curl
source deploy/shell/daemon.sh

step() {
    printf '\n== %s\n' "$*"
}

stored_bytes() {
    quern stats --json | grep -oP '"stored_bytes": *\K\d+'
}

# store FILE
store() {
    local before
    before=$(stored_bytes)
    quern put --names "$1" && quern repack >/dev/null
    awk -v size="$(stat --format %s "$1")" -v added=$(($(stored_bytes) - before)) \
        'BEGIN { printf "It has %.2f MB, and cost %.2f MB: %.0f%% of its size.\n", size / 1e6, added / 1e6, 100 * added / size }'
}

latency_by_path() {
    curl --fail --silent --show-error "$QUERN_SERVER/metrics" | awk '
        { path = /path="gpu"/ ? "gpu" : "cpu" }
        /^quern_engine_bytes_total/ { bytes[path] += $NF }
        /^quern_batch_duration_seconds_sum/ { seconds[path] += $NF }
        /^quern_batch_duration_seconds_count/ { batches[path] += $NF }
        function report(path) {
            if (!batches[path]) { print path "  no work; `quern doctor` says what was found"; return }
            printf "%s  %.1f MB in %d batches, %.2f ms a batch on average\n",
                path, bytes[path] / 1e6, batches[path], 1000 * seconds[path] / batches[path]
        }
        END { report("gpu"); report("cpu") }'
}

cd "$SCRATCH"
step "Starting the daemon"
start_quern demo
cat demo.log

step "Storing /usr/include as a .tar.gz"
cp -R /usr/include headers
tar --create --gzip --sort name --mtime 2026-01-01 --file headers-1.tar.gz headers
store headers-1.tar.gz

step "Storing its next version: every file has a new date, and one in a hundred a new line"
find headers -type f -print0 | sort --zero-terminated | sed --null-data --quiet 1~100p | xargs --null sed -i '1i /* Changed. */'
tar --create --gzip --sort name --mtime 2026-02-01 --file headers-2.tar.gz headers
store headers-2.tar.gz

step "Reading both back"
for file in headers-?.tar.gz; do
    quern get "$file" 2> >(cat >&2) | cmp - "$file"
    echo "$file is identical"
done

step "Savings"
quern stats

step "Latency by path"
latency_by_path
