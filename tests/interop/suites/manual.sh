# shellcheck shell=bash
# The commands of the README and of the manual's task pages, as they are written but for ports and paths.
source tests/interop/suite.sh
apt_install curl openssl
source "$PROJECT/tests/interop/examples.sh"
export QUERN_LISTEN=127.0.0.1:0 QUERN_ENGINE=cpu
serve_log=$SCRATCH/main.log

# task PAGE HEADING: a daemon that a recipe signals is the one of this suite.
task() {
    PAGE=$1 follow "$2" "s|http://127.0.0.1:7070|$QUERN_SERVER|; s|/mnt/backup|$SCRATCH/disk|; s/\$(pidof quern)/${SERVER_PIDS[0]}/; s/ &$/ 2>restored.log \&/"
}

has_reloaded() {
    (($(grep -c 'reloaded tokens' "$serve_log") == $1))
}

status_for() {
    curl --silent --output /dev/null --write-out '%{http_code}' --oauth2-bearer "$1" "$QUERN_SERVER/v1/buckets"
}

PAGE=expiry recipe 'Let them expire' >config.toml
start_quern main --config config.toml
try_readme_examples

mkdir -p build/bin && real_bytes 2M >build/bin/app && chmod +x build/bin/app && ln -s bin/app build/link
tar --create --gzip --file app.tar.gz build
task builds 'Publish a folder'
task builds 'Keep a latest'
quern get --bucket releases --tree app/stable -o stable
expect "a build comes back under each name" "same same" \
    "$(for folder in app stable; do diff -r --no-dereference build $folder && test -x $folder/link && echo same; done | xargs)"
task builds 'Single files' 2>/dev/null
expect "and so does a file" 1 "$(sha256sum app.tar.gz copy.tar.gz 1.0.tar.gz | cut -c -64 | uniq | wc -l)"

quern cp app/1.0 pr/17/app >/dev/null
task expiry 'Remove them now'
task expiry 'See what takes the space'
expect "a young build stays, and frees nothing while it has another name" "1 0 B" "$(awk '$2 == "pr/" { print $3, $6, $7 }' recipe.log)"
task monitoring 'Watch a node'
expect "the node is sound" "no problems" "$(head -1 recipe.log)"
task backup 'Take a backup'

task tokens 'Make a token' 2>/dev/null
await_server has_reloaded 1
old=$(cat ci.secret)
task tokens 'A writer that cannot destroy' 2>/dev/null
task tokens 'Rotate a secret'
await_server has_reloaded 2
expect "both secrets work during a rotation" "200 200" "$(status_for "$old") $(status_for "$(cat ci.next-secret)")"
task tokens 'Retire the old one'
await_server has_reloaded 3
expect "and only the new one after it" "401 200" "$(status_for "$old") $(status_for "$(cat ci.secret)")"

unset -f quern
ln -s "$QUERN" quern
PATH=$SCRATCH:$PATH
: >restored.log
task backup 'Restore it'
SERVER_PIDS+=($!)
await_quern restored
quern get app/1.0.tar.gz | cmp - app.tar.gz
echo "ok: the backup serves what was stored"
