# shellcheck shell=bash
# `cargo install` of the last commit gives a program that runs the README's examples, away from the checkout.
# Unless ROCKSDB_LIB_DIR is set, it compiles RocksDB.
source tests/interop/suite.sh
source "$PROJECT/tests/interop/examples.sh"
apt_install curl build-essential libclang-dev
RUSTFLAGS=-Ctarget-feature=+sse4.2,+pclmulqdq cargo install --locked --git "file://$PROJECT" --root installed quern

QUERN=$SCRATCH/installed/bin/quern
start_quern quern
try_readme_examples
