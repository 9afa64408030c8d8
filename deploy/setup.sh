#!/usr/bin/env bash
# Prepares a Debian or Ubuntu machine that has Rust. The Makefile calls it.
#   setup.sh build   the compilers and RocksDB; writes .deps/rocksdb.env, for whoever runs cargo to source
#   setup.sh lint    the linters and the kernel compiler
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/shell/install.sh

# The bindings are made from the crate's own headers, so the library must be that very version.
ROCKSDB_VERSION=$(sed -n '/^name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p}' Cargo.lock)
ROCKSDB_HOME=$DEPS/rocksdb-$ROCKSDB_VERSION
# Holds librocksdb alone: conda's liblz4 and libzstd must not be linked in place of the crates' own.
LINK_DIR=$ROCKSDB_HOME/link

fetch_rocksdb() {
    conda_create "$ROCKSDB_HOME/conda" "rocksdb=$ROCKSDB_VERSION" &&
        ln -sf ../conda/lib/librocksdb.so "$LINK_DIR/"
}

# Cargo would compile it again for each profile and for clippy, so the first result is kept and linked.
compile_rocksdb() {
    echo "No prebuilt RocksDB $ROCKSDB_VERSION could be had, so it is compiled now, once."
    echo "That takes about 26 minutes on two cores; this machine has $(nproc)."
    echo "With micromamba or conda on the PATH, it is a short download instead."
    env -u ROCKSDB_LIB_DIR \
        cargo build --locked --release --package librocksdb-sys --target-dir "$ROCKSDB_HOME/build"
    mv "$(find "$ROCKSDB_HOME/build" -name librocksdb.a -print -quit)" "$LINK_DIR/"
    rm -rf "$ROCKSDB_HOME/build"
}

set_up_build() {
    if ! command -v cargo >/dev/null; then
        echo "Quern needs Rust, and cargo is not on the PATH. See https://rustup.rs" >&2
        exit 1
    fi
    apt_install build-essential git libclang-dev
    if [[ ${ROCKSDB_LIB_DIR:-} ]]; then
        printf 'export ROCKSDB_LIB_DIR=%q\n' "$(realpath -s "$ROCKSDB_LIB_DIR")" >"$DEPS/rocksdb.env"
        return
    fi
    mkdir -p "$LINK_DIR"
    [[ -e $LINK_DIR/librocksdb.so || -e $LINK_DIR/librocksdb.a ]] || fetch_rocksdb || compile_rocksdb
    printf 'export ROCKSDB_LIB_DIR=%q\n' "$LINK_DIR" >"$DEPS/rocksdb.env"
    if [[ -e $LINK_DIR/librocksdb.a ]]; then
        echo 'export ROCKSDB_STATIC=1' >>"$DEPS/rocksdb.env"
    fi
}

case ${1:-} in
build) set_up_build ;;
lint)
    apt_install shellcheck
    pip_install --requirement .ci/requirements.txt
    ;;
*)
    echo "usage: $0 build|lint" >&2
    exit 2
    ;;
esac
