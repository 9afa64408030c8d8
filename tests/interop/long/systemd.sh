# shellcheck shell=bash
# The package's unit, with its whole sandbox, under a real systemd in namespaces of its own and with no network.
source tests/interop/root.sh
apt_install systemd-container
"$PROJECT/deploy/package.sh" "$QUERN" "$ROOT/packages"
in_root apt-get install -qq --no-install-recommends systemd systemd-sysv curl git python3 "/packages/$(basename "$ROOT"/packages/*.deb)" >install.log
cp "$PROJECT/tests/interop/git_host.py" "$ROOT/srv/"

cat >"$ROOT/srv/trial.sh" <<'END'
set -euo pipefail
ready() { curl --silent --fail --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:7070/readyz >/dev/null; }
ready
echo "sandbox: $(grep -E '^(Seccomp|NoNewPrivs|CapEff):' "/proc/$(systemctl show --value -p MainPID quern)/status" | cut -f 2 | xargs)"
quern put --name shell /bin/bash >/dev/null && quern repack >/dev/null && quern scrub >/dev/null

git init --quiet /srv/host/app && git -C /srv/host/app -c user.name=Tests -c user.email=tests@example.invalid commit --quiet --allow-empty --message First
python3 /srv/git_host.py 8000 /srv/host edge:secret '' >/dev/null 2>&1 &
curl --silent --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:8000/
printf '%s\n' '[buckets.code]' 'origin = "git+http://127.0.0.1:8000"' 'origin_user = "edge"' 'origin_secret = "secret"' >>/etc/quern/config.toml
systemctl reload quern
until git clone --quiet http://127.0.0.1:7070/git/code/app /srv/clone 2>/dev/null || ((SECONDS > 60)); do sleep 0.2; done
echo "mirror: $(git -C /srv/clone log --format=%s)"

echo "outside: $(quern backup /srv/backup >/dev/null 2>&1 && echo written || echo refused)"
echo 'nonsense' >>/etc/quern/config.toml
echo "bad reload: $(systemctl reload quern 2>/dev/null && echo taken || echo refused)"
sed -i '$d' /etc/quern/config.toml
systemctl kill --signal KILL quern && sleep 1 && ready
echo "after a kill: $(quern get shell | cmp - /bin/bash && echo whole)"
systemctl stop quern
echo "stop: $(systemctl show --value -p Result quern)"
END
cat >"$ROOT/etc/systemd/system/trial.service" <<'END'
[Unit]
After=quern.service
SuccessAction=exit
FailureAction=exit
[Service]
ExecStart=/bin/bash /srv/trial.sh
StandardOutput=file:/srv/trial.log
END
systemctl --root "$ROOT" --quiet add-wants multi-user.target trial.service
timeout 180 systemd-nspawn --quiet --directory "$ROOT" --boot --private-network --register no --keep-unit --console pipe </dev/null >boot.log 2>&1 ||
    { tail --lines 20 boot.log "$ROOT/srv/trial.log"; exit 1; }

outcome() { sed -n "s/^$1: //p" "$ROOT/srv/trial.log"; }
expect "the unit starts at boot, with no capabilities and a filter on its calls" "0000000000000000 1 2" "$(outcome sandbox)"
expect "git runs inside the sandbox, after a reload" First "$(outcome mirror)"
expect "nothing is written outside its folders" refused "$(outcome outside)"
expect "a bad file fails the reload" refused "$(outcome 'bad reload')"
expect "it comes back after a kill" whole "$(outcome 'after a kill')"
expect "and stops cleanly" success "$(outcome stop)"
