# shellcheck shell=bash
# Stock git judges `quern git fsck` and `quern git repack`, on the repository in $REPOSITORY or else on this project's.
source tests/interop/git.sh
export PAGE=git

source=${REPOSITORY:-$PROJECT}
if [[ ! -e $source/.git && ! -e $source/objects ]]; then
    echo "SKIPPED: $source has no history. Set REPOSITORY to one."
    exit
fi
git -c safe.directory='*' clone --quiet --bare --no-local --upload-pack "git -c 'safe.directory=*' upload-pack" "$source" app.git
objects() {
    git -C app.git fsck --full --no-dangling --connectivity-only
    git -C app.git cat-file --batch-all-objects --batch-check | sha256sum
}
before=$(objects)

follow 'Check and repack any repository' 's|/srv/git/||; /--deep/d'
git -C app.git fsck --full --no-dangling
[[ -e app.git/shallow ]] || git -C app.git rev-list --test-bitmap HEAD 2>/dev/null
expect "git accepts the pack and its bitmap, and no object is lost" "$before" "$(objects)"

started=${EPOCHREALTIME/./}
git -C app.git repack -adq --no-write-bitmap-index && quern git repack --engine cpu app.git >/dev/null
for share in 30 60 80 90 95; do
    microseconds=${microseconds:-$((${EPOCHREALTIME/./} - started))}
    git -C app.git repack -adq --no-write-bitmap-index
    timeout --foreground --signal KILL "$((microseconds * share))e-8" "$QUERN" git repack --engine cpu app.git >/dev/null || true
    expect "a kill at $share% of a repack loses nothing" "$before" "$(objects)"
done
quern git repack --engine cpu app.git >/dev/null
expect "and the next repack leaves nothing of it" "4 0" "$(find app.git/objects -type f -name 'pack-*' | wc -l) $(find app.git -name '*tmp*' -o -name 'gc.pid*' | wc -l)"

pack=$(echo app.git/objects/pack/*.pack)
chmod u+w "$pack" && printf damage | dd of="$pack" bs=1 seek=5000 conv=notrunc status=none
status=0 && quern git fsck --json app.git >report.json || status=$?
expect "damage ends with status 1, and is reported" "1 1" "$status $(grep -c '"severity":"damage"' report.json)"
