#!/usr/bin/env bash
# lenses.sh BINARY [OLD NEW]...: the speed figures of docs/lenses.md, for each pair of versions. By default that is
# TAR_MIB of real files, archived twice with different dates and compressed by gzip -6.
mapfile -t FILES < <(for file in "${@:2}"; do realpath "$file"; done)
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"

if ((${#FILES[@]} == 0)); then
    FILES=("$TMPDIR"/quern-{2024,2025}.tar.gz)
    { source_files -printf '%p\t%s\n' && real_files -name '*.so*' -size -60M -printf '%p\t%s\n'; } |
        awk -F '\t' "bytes < ${TAR_MIB:-2048} * 2^20 { bytes += \$2; print \$1 }" >files
    for year in 2024 2025; do
        [[ ! -e $TMPDIR/quern-$year.tar.gz ]] || continue
        # In members, so that all cores make it.
        tar --create --absolute-names --mtime $year-01-01 --files-from files | split --bytes 64M - part-
        printf '%s\n' part-* | xargs --max-procs "$(nproc)" --max-args 1 gzip -6
        cat part-* >"$TMPDIR/quern-$year.tar.gz" && rm part-*
    done
fi

# timed_get CONNECTIONS BYTES: each connection reads one range of `new`.
timed_get() {
    local part=$(($2 / $1)) cpu_before started index
    cpu_before=$(metric process_cpu_seconds_total) started=$EPOCHREALTIME
    for ((index = 0; index < $1; index++)); do echo "$((index * part))-$((index * part + part - 1))"; done |
        xargs -P "$1" -I{} curl --silent --fail --range {} "$QUERN_SERVER/v1/buckets/default/names/new"{,,,} >/dev/null
    awk "BEGIN { printf \"  GET over $1: %.2f GB/s, %.0f MB for each CPU-s\n\", 4 * $2 / 1e9 / ($EPOCHREALTIME - $started), \
        4 * $2 / 1e6 / ($(metric process_cpu_seconds_total) - $cpu_before) }"
}

# add NAME FILE
add() {
    curl --silent --fail --upload-file "$2" "$QUERN_SERVER/v1/buckets/default/names/$1" >/dev/null
    timed_repack "$mode, $1"
}

for ((pair = 0; pair < ${#FILES[@]}; pair += 2)); do
    old=${FILES[pair]} new=${FILES[pair + 1]}
    size=$(stat --format %s "$new")
    echo "== $(basename "$new"), $size bytes"
    for mode in ${ENGINES:-auto cpu}; do
        # Without the cache, every byte that is read is rebuilt.
        settings=$'repack.idle = "off"\nstore.hot_cache = 0'
        start_engine main "$mode" "$settings"
        add old "$old"
        add new "$new"
        for connections in 16 16 16; do timed_get $connections "$size"; done
        timed_get 1 $((size / 8))
        echo "  bytes downloaded:$(by_label quern_download_decoded_bytes_total)"
        holds "no card was retired" "$(metric quern_gpu_retirements_total) == 0"
        # What either path has written is read back by the other.
        stop_newest
        start_engine main "$([[ $mode == cpu ]] && echo "${OTHER_ENGINE:-gpu}" || echo cpu)" "$settings"
        curl --silent --fail "$QUERN_SERVER/v1/buckets/default/names/new" | cmp - "$new"
        discard_server main
    done
done
