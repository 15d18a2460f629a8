# Binaries land in bin/, and everything else that is fetched or built in .cache/.

GVISOR_VERSION    := v0.0.0-20261203234649-79e94b173005
GVISOR_TOOLCHAIN  := go1.27.3
GOLANGCI_VERSION  := v2.15.0
# SeaweedFS 4.18 holds back writes for 20 seconds after each start.
SEAWEEDFS_VERSION := 4.09
CLUSTER_PACKAGES  := kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4

# Extra flags for `make run` and `make bench`.
ARGS ?=
# The driver for `make bench`.
DRIVER ?= gvisor
FIRECRACKER_DIR := $(abspath $(or $(BULKHEAD_FIRECRACKER_DIR),bin/firecracker-v1.16.2))
VERSION ?= $(shell git describe --always --dirty 2>/dev/null || echo unknown)

GOLANGCI := .cache/tools/golangci-lint-$(GOLANGCI_VERSION)
GVISOR   := .cache/gvisor-upstream-$(GVISOR_VERSION)
VENV     := .cache/venv
CLIENTS  := e2e/clients
AS_ROOT  := $(CURDIR)/scripts/as-root
PYTHON_SOURCE = $(shell git ls-files '*.py' | grep -v /testdata/)
JAVASCRIPT    = $(shell git ls-files '*.js' '*.mjs' '*.cjs' '*.ts' ':!*.min.js')

.PHONY: run setup build test lint generate screenshots bench fuzz clean packages test-packages gvisor microvm-parts bin/bulkhead test-firecracker test-images check-catalog compat soak bin/bulkhead-bench
.NOTPARALLEL:
.DELETE_ON_ERROR:

run: build
	@$(AS_ROOT) bin/bulkhead serve $(ARGS)

setup: packages gvisor microvm-parts bin/search-model bin/uv/VERSION

bin/uv/VERSION: scripts/fetch-uv
	scripts/fetch-uv $(@D)

bin/search-model:
	@mkdir -p bin
	@scripts/fetch-search-model $@ || echo "The search model could not be fetched, so toolsets will search by words alone."

gvisor: $(GVISOR)/runsc
	@mkdir -p bin
	@cp -alf $(GVISOR)/. bin/

bin/bulkhead:
	go build -ldflags='-X main.version=$(VERSION)' -o bin/ ./cmd/bulkhead

# Without them Bulkhead runs on gVisor, and the command says so.
microvm-parts: bin/bulkhead
	@$(AS_ROOT) bin/bulkhead install-firecracker || true

packages:
	@scripts/install-packages run

$(GVISOR)/runsc: scripts/build-gvisor scripts/precompile-seccomp.go
	scripts/build-gvisor $(GVISOR_VERSION) $(GVISOR_TOOLCHAIN) $(GVISOR)

build: setup bin/bulkhead bin/reseed.node
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o bin/ ./cmd/bulkhead-guest

bin/reseed.node: runtime/guest/preload/native/reseed.c
	$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC -nostdlib -Wl,-z,nodelete -fno-stack-protector -o $@ $<

.PHONY: dist dist-packages image install
dist: build dist-packages sdk/typescript/node_modules/.package-lock.json
	$(WITH_NODE) packaging/dist $(VERSION)

dist-packages:
	@scripts/install-packages dist

image: build
	packaging/image $(VERSION)

PREFIX ?= /usr/local
# Firecracker and the guest kernel come along if `make setup` fetched them.
install: build
	packaging/stage .cache/release
	for part in bin/firecracker-* bin/guest-kernel; do [ ! -e $$part ] || $(AS_ROOT) cp -R $$part .cache/release/lib; done
	$(AS_ROOT) env PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" .cache/release/install
	$(AS_ROOT) rm -rf .cache/release

test-packages:
	@scripts/install-packages run test

# The S3 server that internal/s3test starts. The name of the empty file records its version.
.PHONY: test-s3
test-s3: .cache/tools/s3/seaweedfs-$(SEAWEEDFS_VERSION)

.cache/tools/s3/seaweedfs-$(SEAWEEDFS_VERSION):
	scripts/install-conda $(@D) seaweedfs=$(SEAWEEDFS_VERSION)
	touch $@

# The WASI modules that the tests and the benchmark run.
.PHONY: test-modules
test-modules: .cache/modules/rust.wasm
	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildvcs=false -o .cache/modules/go.wasm ./runtime/wasm/testdata/go

.cache/modules/rust.wasm: runtime/wasm/testdata/rust/main.rs
	@mkdir -p $(@D)
	scripts/wasm-rustc --edition 2021 -O -C strip=debuginfo -o $@ $<

$(GOLANGCI):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv $(@D)/golangci-lint $@

$(VENV)/installed: $(CLIENTS)/requirements.txt scripts/requirements.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet $(addprefix -r ,$^)
	touch $@

$(CLIENTS)/node_modules/.package-lock.json: $(CLIENTS)/package-lock.json
	scripts/install-clients $(CLIENTS)

TS_SDK := sdk/typescript

$(TS_SDK)/node_modules/.package-lock.json: $(TS_SDK)/package-lock.json
	scripts/install-clients $(TS_SDK)

SYNC_SDK := sdk/python/src/bulkhead/_sync

generate: $(VENV)/installed
	go tool templ generate -path views
	scripts/sync-sdk $(VENV)/bin/ruff $(SYNC_SDK)
	go test ./cmd/bulkhead -run TestTheReference -update

# The tutorial's pictures come from the test that follows it.
screenshots: test-packages test-images $(CLIENTS)/node_modules/.package-lock.json
	BULKHEAD_SCREENSHOTS=$(CURDIR)/.cache/screenshots go test -count=1 -exec $(AS_ROOT) ./e2e -run TestTheTutorial
	for page in server blocked audit; do cp .cache/screenshots/tutorial-$$page-light.png docs/start/$$page.png; done

lint: test-packages $(GOLANGCI) $(VENV)/installed $(CLIENTS)/node_modules/.package-lock.json $(TS_SDK)/node_modules/.package-lock.json
	go tool templ generate -check -path views
	scripts/sync-sdk $(VENV)/bin/ruff .cache/sync-sdk && diff -r -x __pycache__ $(SYNC_SDK) .cache/sync-sdk
	go mod tidy -diff
	go vet -tags firecracker,catalog,compat,kubernetes ./...
	for system in darwin/arm64 windows/amd64; do CGO_ENABLED=0 GOOS=$${system%/*} GOARCH=$${system#*/} go build -trimpath -o /dev/null ./cmd/bulkhead-client || exit; done
	$(GOLANGCI) run
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/mypy $(PYTHON_SOURCE)
	$(WITH_NODE) npm --prefix $(TS_SDK) --silent run build
	$(WITH_NODE) $(CLIENTS)/node_modules/.bin/eslint --config $(CLIENTS)/eslint.config.mjs $(JAVASCRIPT)

# Property tests are seeded, and RAPID_SEED=0 draws new cases.
export RAPID_SEED ?= 1
WITH_NODE := PATH="$(CURDIR)/.cache/node/bin:$$PATH"

# The tests depend on bin/, which Go's test cache doesn't see.
test: test-packages test-s3 test-modules build lint test-images releases
	$(WITH_NODE) BULKHEAD_DRIVER=gvisor go test -race -count=1 -timeout=75m -exec $(AS_ROOT) ./...
	@if [ -x "$(FIRECRACKER_DIR)/firecracker" ]; then \
		$(MAKE) --no-print-directory test-firecracker RUN='TestConformance/(RunningSnapshot|PythonCopies)'; \
	else \
		printf '\n*** SKIPPED: every test on Firecracker. There is no firecracker in %s.\n' "$(FIRECRACKER_DIR)"; \
		printf '*** Run `make setup` where it can be downloaded, or set BULKHEAD_FIRECRACKER_DIR.\n\n'; \
	fi

# One commit for each released format version. The tests open what these builds store.
RELEASES := 0c912e2

.PHONY: releases
releases: $(RELEASES:%=.cache/releases/%/bin/bulkhead)

.cache/releases/%/bin/bulkhead:
	rm -rf .cache/releases/$* && mkdir -p .cache/releases/$*
	git archive $* | tar -x -C .cache/releases/$*
	GOFLAGS='-trimpath -buildvcs=false' $(MAKE) -C .cache/releases/$* -o microvm-parts -o packages build VERSION=$*

test-images: build
	go test -count=1 -exec $(AS_ROOT) ./runtime/runtimetest

# Builds every built-in server from its registry, and scans its tools.
check-catalog: test-images
	BULKHEAD_DRIVER=gvisor go test -tags catalog -count=1 -v -timeout=2h -exec $(AS_ROOT) ./e2e/builtin

# RUN picks tests, as for `go test -run`.
RUN ?= .

# Builds and uses 100 published servers, and writes e2e/compat/results.md.
compat: test-images
	@scripts/install-packages compat
	BULKHEAD_DRIVER=gvisor go test -tags compat -count=1 -v -timeout=3h -parallel=2 -run '/($(RUN))' -exec $(AS_ROOT) ./e2e/compat

.PHONY: firecracker-tests firecracker-report
firecracker-tests: test-images
	@[ -x "$(FIRECRACKER_DIR)/firecracker" ] || { echo "There is no firecracker in $(FIRECRACKER_DIR). Set BULKHEAD_FIRECRACKER_DIR." >&2; exit 1; }
	go test -c -tags firecracker -o .cache/tests/ ./runtime/firecracker ./e2e/microvm ./runtime/gvisor

test-firecracker: firecracker-tests
	BULKHEAD_FIRECRACKER_DIR="$(FIRECRACKER_DIR)" scripts/on-kvm-host scripts/test-microvms '$(RUN)'

# The name of this empty file changes with the list of packages.
CLUSTER_TOOLS := .cache/tools/kubernetes/installed-$(firstword $(shell echo $(CLUSTER_PACKAGES) | cksum))

$(CLUSTER_TOOLS):
	scripts/install-conda $(@D) $(CLUSTER_PACKAGES)
	touch $@

.PHONY: test-cluster cluster-packages
cluster-packages:
	@scripts/install-packages run cluster

test-cluster: $(CLUSTER_TOOLS) test-s3 cluster-packages test-images image
	go test -tags kubernetes -count=1 -v -timeout=60m -run '$(RUN)' -exec $(AS_ROOT) ./e2e/kubernetes

PEERS := cmd/bulkhead-bench/peers

.cache/peers/installed: $(PEERS)/package-lock.json $(wildcard $(PEERS)/*.txt)
	scripts/install-peers $(@D)
	touch $@

bin/bulkhead-bench: test-packages test-images test-s3 test-modules
	go build -o bin/ ./cmd/bulkhead-bench
	CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o .cache/peers/ ./cmd/bulkhead-bench/trivial
	GOOS=wasip1 GOARCH=wasm go build -trimpath -o .cache/modules/trivial.wasm ./cmd/bulkhead-bench/trivial

# FAULTS at random under load, in an order that SEED decides, and then what a flood costs another tenant. A cluster's
# faults mostly wait for leases, so it gets a quarter of them, and runs beside the one host.
FAULTS ?= 200
SEED ?= 1
SOAK = $(WITH_NODE) BULKHEAD_DRIVER=gvisor go test -count=1 -v -timeout=0 -exec $(AS_ROOT)
soak: bin/bulkhead-bench
	$(SOAK) ./e2e/clustered -run TestFaultsUnderLoad -rounds $$(($(FAULTS) / 4)) -seed $(SEED) & cluster=$$!; \
		$(SOAK) ./e2e/soak -faults $$(($(FAULTS) - $(FAULTS) / 4)) -seed $(SEED); host=$$?; wait $$cluster && exit $$host
	$(AS_ROOT) bin/bulkhead-bench -only flood

bench: bin/bulkhead-bench .cache/peers/installed releases
	$(WITH_NODE) BULKHEAD_FIRECRACKER_DIR="$(FIRECRACKER_DIR)" $(if $(filter firecracker,$(DRIVER)),scripts/on-kvm-host,$(AS_ROOT)) \
		bin/bulkhead-bench -driver $(DRIVER) $(ARGS)

# The tests and the benchmark on Firecracker, and a report that says what kind of host this is.
firecracker-report: firecracker-tests bin/bulkhead-bench .cache/peers/installed
	$(WITH_NODE) BULKHEAD_FIRECRACKER_DIR="$(FIRECRACKER_DIR)" scripts/on-kvm-host scripts/report-firecracker '$(RUN)' $(ARGS)

# `make test` runs each fuzz target on its seeds. This searches for more.
FUZZ_TIME ?= 20s
fuzz:
	@git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) "./$$(dirname "$$file")" || exit; \
	done

clean:
	$(AS_ROOT) rm -rf bin dist .cache $(CLIENTS)/node_modules $(PEERS)/node_modules $(TS_SDK)/node_modules $(TS_SDK)/dist
