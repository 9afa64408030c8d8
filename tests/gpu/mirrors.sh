#!/usr/bin/env bash
# mirrors.sh BINARY: the speed figures of docs/images.md and docs/mirrors.md. It needs docker-registry and nginx.
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"
source "$PROJECT/tests/interop/registry.sh"
CLIENTS=16

# Each client has two builds of a layer of its own: 128 MiB of real files with different dates, by gzip -6.
{ source_files -printf '%p\t%s\n' && real_files -name '*.so*' -size -40M -printf '%p\t%s\n'; } | shuf --random-source "$QUERN" |
    awk -F '\t' "bytes < $CLIENTS * 2^27 { print \$1 >(\"files-\" int(bytes / 2^27 + 1)); bytes += \$2 }"
each_client() { seq $CLIENTS | xargs --max-procs $CLIENTS -I{} bash -euo pipefail -c "$1"; }
for build in 1 2; do
    each_client "tar --create --absolute-names --mtime 2026-01-0$build --files-from files-{} | gzip -6 | tee layer-$build-{} |
        sha256sum | cut -c1-64 >digest-$build-{}"
done
bytes=$(cat layer-2-* | wc --bytes)

# timed LABEL TIMES COMMAND: each client's command moves its layer so many times.
timed() {
    local started=$EPOCHREALTIME
    each_client "$3"
    awk "BEGIN { printf \"$1: %.2f GB/s\n\", $2 * $bytes / 1e9 / ($EPOCHREALTIME - $started) }"
}

# gets LABEL URL: eight times over one connection.
gets() {
    timed "$1" 8 "url=$2; curl --silent --fail \$url{,,,,,,,} >/dev/null"
}

# push LABEL URL BUILD: as Docker does, with a PATCH and an empty PUT.
push() {
    timed "$1, push of build $3" 1 "step() { curl --silent --fail --write-out '%{redirect_url}%header{location}' \"\$@\" | sed 's|^/|$2/|'; }
        place=\$(step --request POST $2/v2/images/app/blobs/uploads/)
        place=\$(step --request PATCH --header Expect: --upload-file layer-$3-{} \$place)
        step --request PUT \"\$place&digest=sha256:\$(<digest-$3-{})\" >/dev/null"
}

pull() {
    gets "$1" "$2/v2/images/app/blobs/sha256:\$(<digest-2-{})"
}

for ((round = 0; round < ${ROUNDS:-3}; round++)); do
    start_registry
    for build in 1 2; do push docker-registry "http://$REGISTRY" $build; done
    pull "docker-registry, pull" "http://$REGISTRY"
    stop_server TERM 0 && rm -r registry-data
    for mode in ${ENGINES:-auto cpu}; do
        start_engine main "$mode" 'repack.idle = "off"'
        warm_up --connections $CLIENTS
        for build in 1 2; do push "$mode" "$QUERN_SERVER" $build; done
        pull "$mode, pull" "$QUERN_SERVER"
        quern repack >/dev/null
        pull "$mode, pull after a repack" "$QUERN_SERVER"
        gets "$mode, pull of one layer by all after a repack" "$QUERN_SERVER/v2/images/app/blobs/sha256:$(<digest-2-1)" |
            awk "{ \$(NF - 1) *= $CLIENTS * $(stat --format %s layer-2-1) / $bytes; print }"
        discard_server main
    done
done

origin=127.0.0.1:$(free_port) cache=127.0.0.1:$(free_port)
cat >site.conf <<END
    sendfile on;
    proxy_cache_path $SCRATCH/nginx-cache keys_zone=files:1m;
    server { listen $origin; root $SCRATCH; expires 1h; }
    server { listen $cache reuseport; location / { proxy_pass http://$origin; proxy_cache files; } }
END
start_nginx "$SCRATCH/site.conf" "user $(id --user --name); worker_processes auto;"
start_engine main auto "repack.idle = 'off'
    buckets.web.origin = 'web+http://$origin'"
each_client "quern() { '$QUERN' \"\$@\" >/dev/null; }; quern put --name layer-2-{} layer-2-{}; quern pull --bucket web layer-2-{}
    curl --silent --fail http://$cache/layer-2-{} | cmp - layer-2-{}"
for ((round = 0; round < 2 * ${ROUNDS:-3} - 1; round++)); do
    gets "native GET" "$QUERN_SERVER/v1/buckets/default/names/layer-2-{}"
    gets "web mirror" "$QUERN_SERVER/mirror/web/layer-2-{}"
    gets "nginx's proxy_cache" "http://$cache/layer-2-{}"
done
