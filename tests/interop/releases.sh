# shellcheck shell=bash
# Real releases for the suites that measure space. Source this after suite.sh.
pip_install pip

# Debian drops old releases, so these are the newest three that it has.
linux_versions() {
    apt-cache madison linux-source-6.1 | awk '{ print $3 }' | sort --version-sort --unique | tail -3
}

# linux_tar VERSION: prints it.
linux_tar() {
    apt-get download -qq "linux-source-6.1=$1" 2>/dev/null
    dpkg-deb --fsys-tarfile ./*.deb | tar --extract --to-stdout --wildcards '*/linux-source-6.1.tar.xz' | xz --decompress
}

# wheel REQUIREMENT: downloads it into this folder.
wheel() {
    "$DEPS/venv/bin/pip" download --quiet --disable-pip-version-check --no-deps --python-version 3.11 \
        --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 "$1" >&2
}
