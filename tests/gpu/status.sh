#!/usr/bin/env bash
# status.sh BINARY RESULTS: loads a daemon with real files for half a minute, and saves its status page and metrics
# in the folder RESULTS. docs/status.png is a picture of that page.
RESULTS=$(mkdir -p "$2" && realpath "$2")
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"
CORPUS=$(corpus)
LOAD_SECONDS=${LOAD_SECONDS:-28}

# Twenty times the usual sample, so that so short a run compares every size.
start_engine main auto 'engine.shadow_share = 0.1
buckets.builds = { mode = "cache", max_size = "20GiB" }'
SECONDS=0

# Three releases of a source tree, each with a few words changed throughout.
head --bytes 128M "$CORPUS" >source.tar
for release in 1 2 3; do
    sed "s/Copyright/Copyright $release/" source.tar | quern put --bucket releases --name "v$release.tar"
done
for copy in nightly stable; do
    quern put --bucket images --name "$copy.tar" "$CORPUS"
done
real_files -name '*.so' -size -20M | sed -n 1,300p | xargs --delimiter '\n' "$QUERN" put --bucket builds >/dev/null
quern repack

# Few connections leave cores free, so that the CPU path is timed at its best.
while ((SECONDS < LOAD_SECONDS)); do
    for shape in "4KiB,16KiB,64KiB,256KiB,1MiB 1 128MiB" "4MiB 1 256MiB" "32MiB 2 1GiB"; do
        read -r sizes connections total <<<"$shape"
        ((SECONDS >= LOAD_SECONDS)) || quern bench http "$CORPUS" --bucket bench --sizes "$sizes" --gc \
            --connections "$connections" --total "$total" --max-objects 200 --max-corpus 256MiB >/dev/null
    done
done

curl --silent --fail --request POST --output /dev/null "$QUERN_SERVER/v1/jobs/scrub"
sleep 1
curl --silent --fail --output "$RESULTS/status.html" "$QUERN_SERVER/"
curl --silent --fail --output "$RESULTS/metrics.txt" "$QUERN_SERVER/metrics"
expect "the page compares the paths" 1 "$(grep -c 'The same batches on both paths' "$RESULTS/status.html")"
