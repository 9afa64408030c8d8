# shellcheck shell=bash
# With ccache and sccache, a second machine's build is served from the first one's.
source tests/interop/suite.sh
apt_install gcc libc6-dev openssl
conda_install ccache ccache
conda_install sccache sccache
export QUERN_TOKEN=a-secret-for-this-suite-alone
start_light_quern quern "tokens = [{ name = 'ci', secret = '$QUERN_TOKEN', read = ['*'], write = ['*'] }]"
unset "${!CCACHE_@}" "${!SCCACHE_@}"
export HOME=$SCRATCH XDG_CONFIG_HOME=$SCRATCH XDG_CACHE_HOME=$SCRATCH

for index in 1 2 3; do
    printf '#include <stdio.h>\nvoid say%s(void) { puts("%s"); }\n' "$index" "$index" >"part$index.c"
done

# build LAUNCHER: prints a digest of the objects.
build() {
    rm -f part*.o
    for source in part*.c; do "$1" gcc -O2 -c "$source"; done
    cat part*.o | sha256sum
}
expected=$(build env)

# try_ccache PROMISE URL: each build starts with an empty local cache.
try_ccache() {
    export CCACHE_REMOTE_STORAGE=$2 CCACHE_DIR
    for hits in 0 3; do
        CCACHE_DIR=$(mktemp -d -p "$SCRATCH")
        expect "ccache, $1: the objects are right" "$expected" "$(build ccache)"
        expect "ccache, $1: $hits hits and no error" "0 $hits" \
            "$(ccache --print-stats | awk '/^remote_storage_(error|hit)\t/ { print $2 }' | xargs)"
    done
}
follow ccache
try_ccache "the recipe" "$CCACHE_REMOTE_STORAGE"
unset CCACHE_NOCOMPRESS
try_ccache "Basic credentials and a flat layout" "http://ci:$QUERN_TOKEN@${QUERN_SERVER#http://}/cache/flat|layout=flat"
try_ccache "Bazel's layout" "$QUERN_SERVER/cache/bazel|layout=bazel|bearer-token=$QUERN_TOKEN"

quern bucket rm --force builds >/dev/null
follow sccache
export SCCACHE_SERVER_PORT
# sccache answers a compiler before it has stored the result.
has_stored() {
    [[ $(quern bucket ls | awk '$1 == "builds" { print $3 }') -ge 4 ]]
}
for hits in 0 3; do
    SCCACHE_SERVER_PORT=$(free_port)
    start_server "sccache-$hits" env SCCACHE_START_SERVER=1 SCCACHE_NO_DAEMON=1 sccache
    await_server bash -c ": </dev/tcp/127.0.0.1/$SCCACHE_SERVER_PORT" 2>/dev/null
    expect "sccache: the objects are right" "$expected" "$(build sccache)"
    await_server has_stored
    expect "sccache: $hits hits" "$hits" "$(sccache --show-stats | awk '/^Cache hits  / { print $3 }')"
done

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node -out cert.pem -keyout key.pem 2>/dev/null
start_light_quern secure "plain_listen = '127.0.0.1:0'
tls = { cert_file = 'cert.pem', key_file = 'key.pem' }
tokens = [{ name = 'ci', secret = '$QUERN_TOKEN', read = ['*'], write = ['*'] }]"
follow 'ccache and TLS' "s|http://127.0.0.1:7069|$(sed -n 's/.*without TLS at //p' secure.log)|"
try_ccache "beside TLS" "$CCACHE_REMOTE_STORAGE"
