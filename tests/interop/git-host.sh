# shellcheck shell=bash
# A private Git host for the repositories in $SCRATCH/host. Source this after suite.sh.

HOST_SECRET=a-secret-for-this-suite-alone

# start_git_host [LFS-URL]: sets HOST to its address, and HOST_URL to that with a login.
start_git_host() {
    HOST=${HOST:-127.0.0.1:$(free_port)}
    # shellcheck disable=SC2034
    HOST_URL=http://edge:$HOST_SECRET@$HOST
    start_server host python3 "$PROJECT/tests/interop/git_host.py" "${HOST#*:}" "$SCRATCH/host" "edge:$HOST_SECRET" "${1:-}"
    await_server grep -q ready "$SCRATCH/host.log"
}
