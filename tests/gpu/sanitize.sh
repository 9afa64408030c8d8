#!/usr/bin/env bash
# sanitize.sh BINARY [TOOL...]: runs a daemon's every kernel, on real files, under compute-sanitizer.
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"

shift
(($# > 0)) || set -- memcheck racecheck

# make_files BYTES
make_files() {
    mkdir -p files
    head --bytes $(($1 + 1)) "$(corpus)" >files/source
    tail --bytes $(($1 + 3)) "$(corpus)" >files/library
    head --bytes $(($1 / 6)) /dev/urandom >files/noise
    head --bytes $(($1 / 6)) /dev/zero >files/zeros
    for size in 0 1 13 1025 8191 8193 131073; do head --bytes "$size" files/source >"files/$size"; done
    head --bytes 300000 files/source | tr 7 8 >files/similar
    for name in source similar; do
        { head --bytes 20 /dev/urandom && head --bytes 300000 files/source; } | split --bytes 120000 --filter gzip >"files/$name.gz"
        # Floats whose low bytes are the file's.
        head --bytes 150000 "files/$name" | python3 -c 'import random, struct, sys
random.seed(1)
for low in sys.stdin.buffer.read():
    sys.stdout.buffer.write(bytes([low + random.randrange(256) & 255]) + struct.pack("<e", random.gauss(0, 1))[1:])' >"files/$name.fp16"
    done
}
printf '%s\n' 'engine = { staging = "96MiB", gpu_memory = "128MiB", lanes = 2 }' 'scrub.rate = 0' 'repack.idle = "off"' >small.toml

for tool; do
    # racecheck is far slower, and looks only within a block of threads, so a few chunks do.
    if [[ $tool == racecheck ]]; then make_files 300000; else make_files 6000000; fi
    start_server "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 \
        "$QUERN" serve --engine gpu --config small.toml --listen 127.0.0.1:0 --data-dir "$tool-data"
    await_quern "$tool"
    echo "$tool: started after $SECONDS s"
    quern put files >/dev/null
    quern scrub >/dev/null
    quern get "$(quern put files/library | cut -c-64)" | cmp - files/library
    echo "$tool: stored and read back after $SECONDS s"
    quern repack >/dev/null
    holds "$tool: both lenses were used" "$(metric 'quern_lens_saved_bytes{lens="deflate"') * $(metric 'quern_lens_saved_bytes{lens="floats"') > 0"
    for file in {source,similar}{,.gz,.fp16}; do
        curl --silent --fail "$QUERN_SERVER/v1/buckets/default/objects/$(quern put "files/$file" | cut -c-64)" | cmp - "files/$file"
    done
    quern scrub >/dev/null
    holds "$tool: the card made deltas" "$(metric quern_delta_chunks) > 0 && $(metric 'quern_recode_bytes_total{path="cpu"') == 0"
    expect "$tool: the card did all the work" "0 0" "$(metric quern_gpu_retirements_total) $(metric 'quern_engine_bytes_total{path="cpu"')"
    # The daemon is the sanitizer's child, or its grandchild.
    daemon=${SERVER_PIDS[-1]}
    while child=$(pgrep --parent "$daemon" --newest); do daemon=$child; done
    kill "$daemon"
    wait "${SERVER_PIDS[-1]}"
    unset 'SERVER_PIDS[-1]'
    grep SUMMARY "$tool.log"
done
