# Each target first gets what it lacks, under .tools.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
VENV := .tools/venv
PYTEST := pytest $(PYTEST_FLAGS)
NATIVE := python/scanfleet/_native.abi3.so

KIT_REQUIREMENTS := integration-tests/requirements.txt integration-tests/testkit/requirements.txt
INTEROP_REQUIREMENTS := integration-tests/interop/requirements.txt integration-tests/interop/clients/requirements.txt
TEST_REQUIREMENTS := $(filter-out $(INTEROP_REQUIREMENTS),$(wildcard integration-tests/*/requirements.txt))

export PATH := $(CURDIR)/$(VENV)/bin:$(CURDIR)/.tools/bin:$(PATH)
export SCANFLEET ?= $(TARGET)/debug/scanfleet

.PHONY: help demo build build-tools test test-tools test-interop interop-tools test-kubernetes test-release lint bench

help:
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 18

demo: build $(VENV)/kit ## Scan a small example table with deletes
	rm -rf demo/orders
	python examples/make_table.py demo/orders
	$(SCANFLEET) scan demo/orders --limit 10
	$(SCANFLEET) count demo/orders

# The whole workspace every time: a single package has other features, and would compile the dependencies again.
build: build-tools ## Build the binary and the Python module, unoptimised
	$(CARGO) build --workspace --locked
	install $(TARGET)/debug/lib_native.so $(NATIVE)

test: build test-tools ## Run the Rust tests, then those against real servers
	$(CARGO) test --workspace --locked
	$(PYTEST)

test-interop: build interop-tools ## Test against Spark, Ray and JDBC
	$(PYTEST) integration-tests/interop --ignore integration-tests/interop/clients
	$(PYTEST) integration-tests/interop/clients

test-kubernetes: $(VENV)/tests ## Test the chart: make test-kubernetes KUBE_CONTEXT=kind-kind IMAGE=scanfleet:dev
	$(PYTEST) integration-tests/kubernetes

test-release: build-tools $(VENV)/kit ## Install the last commit with pip and cargo, and scan with each
	$(PYTEST) integration-tests/release

lint: build-tools $(VENV)/lint ## Run rustfmt, clippy, ruff and mypy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	ruff format --check
	ruff check
	mypy

bench: build-tools .tools/bench-venv/peers interop-tools ## Time a release build beside other readers
	scripts/ensure-tool etcd minio java
	$(CARGO) build --workspace --locked --release
	install $(TARGET)/release/lib_native.so $(NATIVE)
	PYTHONPATH=python SCANFLEET=$(TARGET)/release/scanfleet .tools/bench-venv/bin/python -m bench all

build-tools:
	scripts/ensure-tool cargo cc protoc

test-tools: $(VENV)/tests .tools/jars/rest-catalog/fetched
	scripts/ensure-tool azurite-blob etcd grpcurl java javac minio openssl promtool chromium

interop-tools: $(VENV)/interop .tools/jars/flight-sql-jdbc/fetched
	scripts/ensure-tool java javac
	cd integration-tests && ../scripts/retry python -c 'from interop.reference.jars import SHA256, fetch; [*map(fetch, SHA256)]'

# One environment, filled in layers, so that the demo does not wait for Spark. mypy needs every layer's types.
$(VENV)/kit: $(KIT_REQUIREMENTS) | $(VENV)/bin/pip
$(VENV)/tests: $(VENV)/kit $(TEST_REQUIREMENTS)
$(VENV)/interop: $(VENV)/tests $(INTEROP_REQUIREMENTS)
$(VENV)/lint: $(VENV)/interop requirements-lint.txt
$(addprefix $(VENV)/,kit tests interop lint):
	scripts/retry $(VENV)/bin/pip install --quiet $(addprefix -r ,$(filter %.txt,$^))
	touch $@

$(VENV)/bin/pip:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "error: the demo and the tests need Python 3.11 or later")'
	python3 -m venv $(VENV)

# The peers pin their own versions of pyarrow and the rest.
.tools/bench-venv/peers: bench/requirements.txt
	python3 -m venv $(@D)
	scripts/retry $(@D)/bin/pip install --quiet -r $<
	touch $@

.tools/jars/rest-catalog/fetched: integration-tests/stores/rest-catalog/pom.xml
.tools/jars/flight-sql-jdbc/fetched: integration-tests/interop/clients/pom.xml
.tools/jars/%/fetched:
	scripts/fetch-jars $< $*
	touch $@
