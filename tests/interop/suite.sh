# shellcheck shell=bash
# What every suite sources first. It then installs what it needs, starts its servers and checks them.
set -Eeuo pipefail
trap 'echo "FAILED: ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR

export PROJECT=$PWD
source deploy/shell/install.sh
source deploy/shell/daemon.sh
cd "$SCRATCH"

# expect PROMISE EXPECTED ACTUAL
expect() {
    if [[ -z $2 || $2 != "$3" ]]; then
        printf 'FAILED: %s\n  expected: %s\n  actual:   %s\n' "$@" >&2
        exit 1
    fi
    echo "ok: $1"
}

# start_light_quern NAME [TOML]: a daemon on the CPU with little memory. TOML is more of its configuration.
start_light_quern() {
    printf '%s\n' 'engine = { mode = "cpu", staging = "64MiB" }' "${2:-}" >"$SCRATCH/$1.toml"
    start_quern "$1" --config "$SCRATCH/$1.toml"
}

# recipe HEADING: the first block of code under that heading in docs/$PAGE.md, or else docs/clients.md.
recipe() {
    awk -v heading="$1" '
        $0 ~ "^#+ " heading "$" { is_under = 1 }
        is_under && /^```/ { if (fences++) exit; next }
        fences { print }
        END { exit fences != 2 }' "$PROJECT/docs/${PAGE:-clients}.md"
}

# follow HEADING [SED-SCRIPT]: runs a recipe in this shell, with its output in $SCRATCH/recipe.log.
follow() {
    recipe "$1" | sed "${2:-}" >"$SCRATCH/recipe.sh"
    # shellcheck source=/dev/null
    source "$SCRATCH/recipe.sh" >"$SCRATCH/recipe.log"
}

# start_nginx FILE [PROCESSES]: the file is what its http block holds. Requests are logged in access.log.
start_nginx() {
    apt_unpack nginx nginx
    cat >"$SCRATCH/nginx.conf" <<END
daemon off;
${2:-master_process off;}
pid nginx.pid;
events {}
http {
    access_log access.log;
    $(printf '%s_temp_path .; ' client_body proxy fastcgi scgi uwsgi)
    include $1;
}
END
    start_server nginx nginx -p "$SCRATCH" -e stderr -c nginx.conf
    await_server test -s "$SCRATCH/nginx.pid"
}

# stop_server SIGNAL INDEX: ends that one of SERVER_PIDS now. Later ones move up.
stop_server() {
    kill "-$1" "${SERVER_PIDS[$2]}"
    wait "${SERVER_PIDS[$2]}" 2>/dev/null || true
    SERVER_PIDS=("${SERVER_PIDS[@]:0:$2}" "${SERVER_PIDS[@]:$2+1}")
}

# For a server that cannot be told to pick a port itself.
free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# real_bytes SIZE: machine code, as much as asked for.
real_bytes() {
    head --bytes "$1" "$QUERN"
}
