# Every target sets up what it needs: system packages with apt, everything else under .deps/.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: help build deb demo test lint ptx interop soak rocksdb lint-tools

PROFILE ?= release
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
QUERN := $(TARGET_DIR)/$(PROFILE:dev=debug)/quern
CARGO := . .deps/rocksdb.env && cargo
VENV := .deps/venv/bin
# The end-to-end tests again, with the host shim as the card. Those that it skips choose their own card, or move
# hundreds of MiB through a shim that takes a few each second.
ON_SHIM = export QUERN_TEST_SHIM=1; $(CARGO) test --locked --workspace --test e2e $(1) -- --skip daemon::card --skip s3::pool --skip soak::
SLOW_ON_SHIM := api::repack cli:: daemon:: edge:: health::disk health::room mirror:: oci::
sources = $(shell find deploy gpu tests -type f $(1))

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

build: rocksdb ## Build target/release/quern
	$(CARGO) build --locked --workspace --profile $(PROFILE)

deb: build ## Make a Debian package in target/debian
	deploy/package.sh $(QUERN) $(TARGET_DIR)/debian

demo: build ## Store two versions of a gzipped archive, and show what the second one cost
	deploy/demo.sh $(QUERN)

test: rocksdb ## Run the tests; FILTER=word picks some
	$(CARGO) test --locked --workspace -- $(FILTER)
	$(call ON_SHIM) $(addprefix --skip ,$(SLOW_ON_SHIM)) $(FILTER)

lint: rocksdb lint-tools ## Check formats, lints, types, the committed PTX, the layers, the manual's links and the released Rust items
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck --external-sources .ci/run $(call sources,-name '*.sh')
	$(VENV)/ruff check $(call sources,-name '*.py')
	$(VENV)/ruff format --check $(call sources,-name '*.py')
	$(VENV)/mypy --strict --cache-dir .deps/mypy $(call sources,-name '*.py')
	$(VENV)/python3 gpu/kernels/compile.py --check
	$(VENV)/python3 -m unittest discover --quiet tests/structure
	$(VENV)/python3 tests/structure/layers.py .
	$(VENV)/python3 tests/structure/links.py .
	export RUSTDOC=$(CURDIR)/tests/structure/rustdoc-json.sh; $(CARGO) doc --locked --no-deps --workspace --lib
	$(VENV)/python3 tests/structure/interface.py tests/structure/released.txt \
		$(TARGET_DIR)/doc/quern_{proto,client,gpu,store}.json

ptx: lint-tools ## Compile the kernels to the committed PTX; needs no GPU
	$(VENV)/python3 gpu/kernels/compile.py

# --all-targets makes this the build that `make test` made, so nothing is compiled twice.
interop: rocksdb ## Run real clients and servers against the daemon; SUITES="curl b3sum" picks some
	$(CARGO) build --locked --workspace --all-targets
	tests/interop/run.sh $(TARGET_DIR)/debug/quern $(SUITES)

soak: rocksdb ## Run the crash, full-disk and load tests at full length, the store's targets, and the long interop suites
	export QUERN_SOAK=1; $(CARGO) test --locked --workspace --profile $(PROFILE) --tests -- \
		--nocapture --test-threads 1 $(or $(FILTER),soak tests::model)
	$(if $(FILTER),,$(call ON_SHIM,--profile $(PROFILE)) $(SLOW_ON_SHIM))
	$(if $(FILTER),,$(CARGO) bench --locked --workspace --bench soak)
	$(if $(FILTER),,tests/interop/run.sh $(QUERN) $(basename $(notdir $(wildcard tests/interop/long/*.sh))))

rocksdb:
	@deploy/setup.sh build

lint-tools:
	@deploy/setup.sh lint
