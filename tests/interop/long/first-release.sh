# shellcheck shell=bash
# The first release and this one, as client, edge and origin of each other, and this one on the other's data.
source tests/interop/suite.sh
apt_install curl git
FIRST_RELEASE=7278877
git clone --quiet --no-checkout "$PROJECT" source && git -C source checkout --quiet $FIRST_RELEASE
# shellcheck source=/dev/null
(source "$DEPS/rocksdb.env" && cd source && cargo build --quiet --locked --target-dir "$DEPS/first-release" --bin quern)
declare -A programs=([old]=$DEPS/first-release/debug/quern [new]=$QUERN)

real_bytes 6M | gzip >1.gz && { echo changed && real_bytes 6M; } | gzip >2.gz
real_bytes 9M >1.bin && { head --bytes 4M 1.bin && echo changed && tail --bytes 5M 1.bin; } >2.bin
files=({1,2}.{gz,bin})

for origin in old new; do
    QUERN=${programs[$origin]} start_light_quern "origin-$origin"
    address=$QUERN_SERVER
    for edge in old new; do
        QUERN=${programs[$edge]} start_light_quern "edge-$origin-$edge" "buckets.default.origin = '$address/v1/buckets/default'"
        for client in old new; do
            for file in "${files[@]}"; do
                "${programs[$client]}" put --name "$edge/$client/${file#*.}" "$file" >/dev/null
                "${programs[$client]}" repack --server "$address" >/dev/null
                "${programs[$client]}" rm --local --all
                for server in "$address" "$QUERN_SERVER"; do
                    "${programs[$client]}" get --server "$server" "$edge/$client/${file#*.}" | cmp - "$file"
                done
            done
            echo "ok: $client client, $edge edge, $origin origin"
        done
        stop_server TERM 1
    done
    stop_server TERM 0
done

start_light_quern origin-old
quern put --names "${files[@]}" >/dev/null && quern repack >/dev/null && quern gc >/dev/null && quern scrub >/dev/null
quern get old/old/gz | cmp - 2.gz
echo "ok: this release opens the first one's store, and takes uploads"
stop_server TERM 0
expect "which the first then refuses by its format" 1 \
    "$(timeout 20 "${programs[old]}" serve --listen 127.0.0.1:0 --data-dir origin-old-data 2>&1 | grep -ci format || true)"
