# shellcheck shell=bash
# apt through a mirror of a signed repository.
source tests/interop/suite.sh
apt_install apt-utils gnupg
export PAGE=mirrors GNUPGHOME=$SCRATCH/gnupg
mkdir --mode 700 gnupg
# shellcheck disable=SC2016
start_server agent gpg-agent --daemon sh -c 'trap "gpgconf --kill gpg-agent; exit" TERM; while sleep 0.2; do :; done'
await_server test -S "$(gpgconf --list-dirs agent-socket)"
gpg --batch --quiet --passphrase '' --quick-generate-key packages@packages.example ed25519 2>/dev/null
mkdir -p www/debian/{pool,dists/stable/main/binary-all} apt/{etc/apt/{apt.conf,trusted.gpg,preferences}.d,var/lib/apt/lists,var/cache/apt}
gpg --export >apt/etc/apt/trusted.gpg.d/packages.gpg

# publish VERSION: it takes the place of the one before.
publish() {
    mkdir -p package/DEBIAN && real_bytes 2M >package/program
    printf '%s\n' 'Package: program' "Version: $1" 'Architecture: all' 'Maintainer: packages@packages.example' \
        'Description: a program' >package/DEBIAN/control
    rm -f www/debian/pool/* www/debian/dists/stable/InRelease
    dpkg-deb --build -Zgzip package www/debian/pool >/dev/null
    (cd www/debian && apt-ftparchive packages pool >dists/stable/main/binary-all/Packages)
    apt-ftparchive -o APT::FTPArchive::Release::Suite=stable release www/debian/dists/stable | gpg --clearsign >InRelease
    # The server's validators have whole seconds.
    mv InRelease www/debian/dists/stable && find www/debian/dists -type f -exec touch --date "$2 seconds" {} +
}

fetch() {
    rm -rf ./*.deb apt/var/lib/apt/lists/*
    APT_CONFIG=$SCRATCH/apt.conf apt-get update --error-on any >apt.log
    APT_CONFIG=$SCRATCH/apt.conf apt-get download program >apt.log
    expect "$1" "$(cat www/debian/pool/* | sha256sum)" "$(cat ./*.deb | sha256sum)"
}

origin=127.0.0.1:$(free_port)
echo "server { listen $origin; root $SCRATCH/www; expires 1h; }" >site.conf
start_light_quern main "$(recipe Packages | sed "s|https://packages.example|http://$origin|")"
start_nginx "$SCRATCH/site.conf"
recipe apt | sed "s|http://quern.example:7070|$QUERN_SERVER|" >apt/etc/apt/sources.list
printf '%s;\n' "Dir \"$SCRATCH/apt\"" 'APT::Architecture "all"' 'APT::Sandbox::User "root"' 'Acquire::Languages "none"' >apt.conf
await_server eval "curl --silent '$QUERN_SERVER/metrics' | grep '^quern_origin_up.* 1' >/dev/null"

publish '1.0+a~1' -10
fetch "apt checks the signature and fetches a package"
fetch "and again"
expect "which the origin sent once" 1 "$(grep -c 'GET /debian/pool' access.log)"
publish 2.0 0
fetch "a new release shows at once, though the origin calls its index fresh"
stop_server TERM 2
fetch "and is served with the origin down"
