# shellcheck shell=bash
# git and git-lfs through an edge, from a private `git http-backend`.
source tests/interop/git.sh
source "$PROJECT/tests/interop/git-host.sh"
apt_install curl procps
export PAGE=git

metric() {
    curl --silent "$QUERN_SERVER/metrics" | awk -v start="^$1" '$0 ~ start { sum += $NF } END { print sum + 0 }'
}

# reaches METRIC VALUE
reaches() {
    (($(metric "$1") == $2))
}

# commit NAME: changes a file at the origin.
commit() {
    echo "$1" >>work/notes && git -C work add . && git -C work commit --quiet --message "$1" && git -C work push --quiet origin HEAD
}

tip() {
    git -C "$1" rev-parse HEAD
}

start_light_quern lfs
start_git_host "$QUERN_SERVER/lfs/assets"
git init --quiet --bare host/team/app.git
git clone --quiet "$HOST_URL/team/app.git" work 2>/dev/null
git -C work config lfs.locksverify false
git -C work lfs track '*.psd' >/dev/null
real_bytes 3000000 >work/large.psd
cp -r "$PROJECT/docs" work
for index in {1..40}; do commit "$index"; done 2>/dev/null
for index in {1..60}; do git -C work tag --message Release "v$index" "HEAD~$((index % 40))"; done
git -C work push --quiet --tags

echo "$HOST_SECRET" >git-host.secret
mirror=$(recipe 'Set up a mirror' | sed "s|https://git.example|http://$HOST|; s|/etc/quern/||")
start_light_quern edge "repack.idle = 'off'
$mirror"
url=$QUERN_SERVER/git/code/team/app.git

follow 'Clone through it' "s|http://quern.example:7070|$QUERN_SERVER|; s|https://git.example|$HOST_URL|; s|git clone|& --quiet|" 2>clone.log
expect "a clone through a cold edge, with its LFS files and no setting" "$(tip work) $(sums work)" "$(tip app) $(sums app)"
echo more >app/pushed && git -C app add . && git -C app commit --quiet --message Pushed
git -C app -c lfs.locksverify=false push --quiet && git -C work pull --quiet
expect "a push goes to the pushurl" "$(tip app)" "$(tip work)"
expect "and one to the mirror is told of it" 1 "$(git -C app push --no-verify "$url" 2>&1 | grep -c "set-url --push origin http://$HOST/team/app.git" || true)"

export GIT_LFS_SKIP_SMUDGE=1
for version in 0 2; do
    for kind in --no-tags --depth=1 --filter=blob:none --filter=tree:0 --mirror; do
        commit "$version $kind"
        git -c protocol.version=$version clone --quiet "$kind" "$url" "clone$version$kind"
        git -C "clone$version$kind" fsck --no-dangling
        expect "protocol $version, $kind: what was pushed a moment ago" "$(cat work/notes)" "$(git -C "clone$version$kind" show HEAD:notes)"
    done
    git init --quiet "by-id$version"
    git -C "by-id$version" -c protocol.version=$version fetch --quiet --depth 1 "$url" "$(git -C work rev-parse HEAD~1)"
    expect "protocol $version: a fetch by id" "$(git -C work rev-parse HEAD~1)" "$(git -C "by-id$version" rev-parse FETCH_HEAD)"
    git -C "clone$version--depth=1" -c protocol.version=$version pull --quiet --unshallow
    expect "protocol $version: a pull that deepens" "$(git -C work log --oneline)" "$(git -C "clone$version--depth=1" log --oneline)"
done

commit together
before=$(metric quern_git_packs_made_total) fetches=$(metric quern_origin_fetches_total) clones=()
for index in {1..12}; do
    git clone --quiet --depth 1 "$url" "together$index" &
    clones+=($!)
done
for clone in "${clones[@]}"; do wait "$clone"; done
expect "twelve clones at once share one fetch and one pack" "1 1 $(tip work)" \
    "$(($(metric quern_origin_fetches_total) - fetches)) $(($(metric quern_git_packs_made_total) - before)) $(tip together12)"

git -C work push --quiet origin HEAD:refs/heads/a :v1 && git ls-remote "$url" >/dev/null
git -C work push --quiet origin :a && git -C work push --quiet origin HEAD~1:refs/heads/a/b
git -C host/team/app.git symbolic-ref HEAD refs/heads/a/b
expect "refs go, become folders, and HEAD moves" "$(git ls-remote --symref host/team/app.git)" "$(git ls-remote --symref "$url")"
git -C host/team/app.git symbolic-ref HEAD refs/heads/main
git clone --quiet "$QUERN_SERVER/git/code/moved.git" moved
expect "a repository that has moved is followed" "$(tip work)" "$(tip moved)"
git init --quiet --bare host/empty.git
git init --quiet --object-format sha256 host/new && git -C host/new commit --quiet --allow-empty --message First
git clone --quiet "$QUERN_SERVER/git/code/empty.git" 2>/dev/null && git clone --quiet "$QUERN_SERVER/git/code/new"
expect "empty and SHA-256 repositories" "$(tip host/new)" "$(tip new)"
expect "an absent one is named" 1 "$(git ls-remote "$QUERN_SERVER/git/code/absent.git" 2>&1 | grep -c 'has no repository absent.git' || true)"
expect "and so is an absent commit" 1 "$(git -C new fetch "$QUERN_SERVER/git/code/new" "$(printf '1%.0s' {1..64})" 2>&1 | grep -c 'not our ref' || true)"
expect "the secret is nowhere on disk" 0 "$(grep -rlF -e "$HOST_SECRET" -e "$(printf 'edge:%s' "$HOST_SECRET" | base64 | cut -c -30)" edge-data edge.log | wc -l || true)"

commit abandoned && touch host/hold
start_server client curl --silent "$url/info/refs?service=git-upload-pack"
await_server pgrep --parent "${SERVER_PIDS[2]}" git >fetching
stop_server TERM 3
await_server eval "! pgrep --pgroup $(cat fetching) --runstates R,S,D >/dev/null"
echo "ok: a fetch ends with its client"
rm host/hold && for folder in edge-data/git/code/*.git; do touch "$folder/refs/heads/main.lock"; done
expect "and its locks stop no later one" "$(tip work)" "$(git ls-remote "$url" HEAD | cut -f 1)"

quern rm --local --bucket code moved.git
await_server reaches quern_git_mirrors 3
stop_server TERM 2
start_light_quern edge "repack.idle = '1s'
$mirror"
url=$QUERN_SERVER/git/code/team/app.git
await_server reaches 'quern_git_runs_total{work="repack"' 3
folder=$(dirname "$(grep -l team/app edge-data/git/code/*/quern-repository)")
await_server test -e "$folder/quern-checked"
git -C "$folder" fsck --full --no-dangling && git -C "$folder" rev-list --test-bitmap HEAD 2>/dev/null
expect "an idle daemon repacks its mirrors" 1 "$(find "$folder" -name '*.pack' | wc -l)"
expect "and the page shows them" 1 "$(curl --silent "$QUERN_SERVER" | grep -c 'in 3 mirrors')"

chmod u+w "$folder"/objects/pack/*.pack && printf damage | dd of="$(echo "$folder"/objects/pack/*.pack)" bs=1 seek=9000 conv=notrunc status=none
stop_server TERM 2 && rm "$folder/quern-checked"
start_light_quern edge "repack.idle = '1s'
$mirror"
url=$QUERN_SERVER/git/code/team/app.git
await_server reaches 'quern_git_mirrors_dropped_total{reason="damaged"' 1
git clone --quiet "$url" healed
expect "a damaged mirror is fetched anew" "$(tip work)" "$(tip healed)"

stop_server TERM 1 && stop_server TERM 0
unset GIT_LFS_SKIP_SMUDGE
git clone --quiet "$url" offline
expect "a clone with the origin down, LFS files included" "$(tip work) $(sums work)" "$(tip offline) $(sums offline)"

for index in 1 2 3; do
    git init --quiet "host/large$index" && head --bytes 30M /dev/urandom | split --bytes 1M - "host/large$index/"
    git -C "host/large$index" -c core.compression=0 add . && git -C "host/large$index" commit --quiet --message Noise
done
start_git_host
echo 'a-token-for-this-suite-alone' >token
start_light_quern small "max_disk = '100MiB'
tokens = [{ name = 'ci', secret_file = 'token', read = ['code'] }, { name = 'monitor', secret = 'a-monitor-for-this-suite', monitor = true }]
${mirror/public_read = true/}"
expect "without a token, git is refused" 1 "$(git ls-remote "$QUERN_SERVER/git/code/large1" 2>&1 | grep -c 'could not read Username' || true)"
url=http://ci:$(cat token)@${QUERN_SERVER#*//}/git/code
for index in 1 2 3; do git clone --quiet --bare "$url/large$index"; done
await_server eval '! grep -q large1 small-data/git/code/*/quern-repository'
expect "the mirror that was used longest ago is evicted for max_disk" 1 "$(grep -l large3 small-data/git/code/*/quern-repository | wc -l)"
