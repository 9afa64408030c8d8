#!/usr/bin/env bash
# git.sh BINARY REPOSITORY [PART...]: times `quern git` beside stock git, as whole processes on fresh copies of a bare
# repository. The parts are fsck, repack, deep and clones. Each figure is the median of $ROUNDS runs.
repository=$(realpath "$2")
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"
source "$PROJECT/tests/interop/git-host.sh"

shift 2
(($# > 0)) || set -- fsck repack deep clones
ROUNDS=${ROUNDS:-3}
read -ra ENGINES <<<"${ENGINES:-gpu cpu}"
read -ra GIT_THREADS <<<"${GIT_THREADS:-8 16}"
# The driver compiles the kernels on first use, and keeps them there.
export CUDA_CACHE_PATH=$HOME/.nv/ComputeCache
quern doctor >/dev/null
export HOME=$SCRATCH GIT_CONFIG_NOSYSTEM=1 TIMEFORMAT='%R %U %S'

# measure LABEL COMMAND...: the command finds its copy in copy.git.
measure() {
    local label=$1 round
    shift
    for ((round = 0; round < ROUNDS; round++)); do
        rm -rf copy.git && cp -r "$repository" copy.git
        { time "$@" >output 2>errors; } 2>&1
    done | sort -n | sed -n "$(((ROUNDS + 1) / 2))p" >median
    awk -v label="$label" -v bytes="$(cat copy.git/objects/pack/*.pack | wc -c)" \
        '{ printf "%-32s %7.2f s %7.1f CPU-s %8.2f MB\n", label, $1, $2 + $3, bytes / 1e6 }' median
    [[ ! ${STEPS:-} ]] || { grep -o '"effort.*' output || true; } | sed -E 's/(\.[0-9]{3})[0-9]+/\1/g; s/"//g'
}

# ours WORK [FLAG]: git must accept what a repack leaves.
ours() {
    local engine
    for engine in "${ENGINES[@]}"; do
        measure "quern $* on $engine" quern git "$@" --json --engine "$engine" copy.git
        [[ $1 == fsck ]] || git -C copy.git rev-list --test-bitmap HEAD 2>/dev/null
        [[ $1 == fsck || ! ${JUDGE:-} ]] || git index-pack --verify --threads=8 copy.git/objects/pack/*.pack
    done
}

# clone_fifty URL FLAG...
clone_fifty() {
    seq 50 | xargs --max-procs 10 -I {} git clone --quiet --bare "$@" 'clones/{}'
    rm -rf clones
}

# The daemon's and its children's.
daemon_seconds() {
    awk -v hertz="$(getconf CLK_TCK)" '{ print ($14 + $15 + $16 + $17) / hertz }' "/proc/${SERVER_PIDS[-1]}/stat"
}

host_seconds() {
    git ls-remote "$HOST_URL/app.git" >/dev/null && awk 'END { print $NF }' host.log
}

# start_mirror IDLE
start_mirror() {
    start_engine edge "${ENGINES[0]}" "repack.idle = '$1'
buckets.code = { origin = 'git+http://$HOST', origin_user = 'edge', origin_secret = '$HOST_SECRET' }"
    git ls-remote "$QUERN_SERVER/git/code/app.git" >/dev/null
}

# cost_of_clones LABEL URL COMMAND: the command prints the server's CPU time.
cost_of_clones() {
    local kind before
    for kind in --depth=1 --no-tags; do
        before=$("$3") && clone_fifty "$kind" "$2/app.git"
        awk "BEGIN { printf \"50 clones with $kind from $1: %.2f CPU-s\n\", $("$3") - $before }"
    done
}

# A mirror gets its bitmap once the node has been idle. A restart empties its pack cache.
clones() {
    mkdir host && cp -r "$repository" host/app.git && git -C host/app.git repack -adqb
    start_git_host ''
    cost_of_clones 'git http-backend' "$HOST_URL" host_seconds
    start_mirror off
    cost_of_clones 'a new mirror' "$QUERN_SERVER/git/code" daemon_seconds
    stop_newest && start_mirror 1s
    until (($(metric 'quern_git_runs_total{work="repack"') > 0)); do sleep 0.2; done
    stop_newest && start_mirror off
    cost_of_clones 'a repacked mirror' "$QUERN_SERVER/git/code" daemon_seconds
}

for part; do
    window=10
    case $part in
    fsck) ours fsck && ROUNDS=${GIT_ROUNDS:-$ROUNDS} measure 'git fsck' git -C copy.git fsck --no-dangling ;;
    clones) clones ;;
    deep) window=250 ;&
    repack)
        if [[ $part == deep ]]; then ours repack --deep; else ours repack; fi
        for threads in "${GIT_THREADS[@]}"; do
            ROUNDS=${GIT_ROUNDS:-$ROUNDS} measure "git, window $window, $threads threads" git -C copy.git repack -adfbq --window="$window" --threads="$threads"
        done
        ;;
    esac
done
