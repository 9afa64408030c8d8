# shellcheck shell=bash
# On a bare Debian, the package installs, runs the README's examples, upgrades, and leaves its data.
source tests/interop/root.sh
source "$PROJECT/tests/interop/examples.sh"
apt_install curl systemd
"$PROJECT/deploy/package.sh" "$QUERN" "$ROOT/packages"
package=/packages/$(basename "$ROOT"/packages/*.deb)
in_root apt-get install -qq --no-install-recommends "$package" >install.log

unit=$ROOT/lib/systemd/system/quern.service
expect "the unit is enabled" enabled "$(systemctl --root "$ROOT" is-enabled quern)"
expect "only root and the daemon read the configuration" "root quern 750" "$(in_root stat --format '%U %G %a' /etc/quern)"
# shellcheck disable=SC2016
expect "bash completes commands" put "$(in_root bash -c 'source /usr/share/bash-completion/completions/quern
    COMP_WORDS=(quern put) COMP_CWORD=1; _quern quern put quern; echo "${COMPREPLY[@]}"')"
expect "a command's flags are in its man page" 1 "$(zgrep -cm1 'data\\-dir' "$ROOT/usr/share/man/man1/quern-serve.1.gz")"
licenses=$ROOT/usr/share/doc/quern/licenses
expect "a crate's licence comes along" 1 "$(grep -c '^MIT License' "$licenses"/tokio-[0-9]*/LICENSE)"
expect "none is left out" "$(wc -l <"$licenses/index.tsv")" "$(find "$licenses" -mindepth 1 -maxdepth 1 -type d | wc -l)"
if [[ -d $ROOT/usr/lib/quern ]]; then
    expect "so does a library's" 1 "$(grep -c '^Copyright 2011, Google' "$licenses"/snappy-*/COPYING)"
fi

expect "systemd finds no fault in the units" none \
    "$(systemd-analyze --root "$ROOT" verify --man=no --recursive-errors=no quern.service quern-devices.service 2>&1 && echo none)"
systemd-analyze security --offline=true --threshold=20 "$unit" | tail -1

# The unit's own command, as its user. No systemd runs here, so its sandbox is not applied.
read -ra command < <(sed -n 's/^ExecStart=//p' "$unit")
start_server unit "${IN_ROOT[@]}" setpriv --reuid quern --regid quern --clear-groups --no-new-privs \
    "${command[@]}" --listen 127.0.0.1:0
await_quern unit
quern() { in_root env --chdir /home QUERN_SERVER="$QUERN_SERVER" quern "$@"; }
(cd "$ROOT/home" && try_readme_examples)

in_root quern token new >>"$ROOT/etc/quern/config.toml"
systemctl --root "$ROOT" --quiet disable quern
in_root dpkg --install "$package" >>install.log
expect "an upgrade keeps the operator's changes" "1 disabled" \
    "$(grep -c '^\[\[tokens' "$ROOT/etc/quern/config.toml") $(systemctl --root "$ROOT" is-enabled quern || true)"
in_root dpkg --purge quern >>install.log
expect "a purge leaves the store and nothing else" ./var/lib/quern \
    "$(cd "$ROOT" && find ./etc ./usr ./var -name '*quern*' -prune -print)"
