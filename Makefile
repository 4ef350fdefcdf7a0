# Every target sets up what it needs: Python packages in .venv, other programs in .tools.

PYTHON ?= python3
# Most tests wait for leases to run out, so more of them than there are cores can run at once.
TEST_JOBS ?= 3

BIN := .venv/bin
VENV := .venv/.installed
STUBS := clients/python/lockyard/v1

BUF_VERSION := 1.75.0
BUF := .tools/buf-$(BUF_VERSION)/node_modules/.bin/buf
# Old enough for the Go in Debian 12 to build.
GRPCURL_VERSION := 1.8.9
GRPCURL := .tools/bin/grpcurl
MYSQLD := .tools/mysql/bin/mysqld
DEPLOY_TOOLS := .tools/deploy/bin/bwrap
PROMETHEUS := .tools/prometheus/usr/bin/prometheus
WHEELS := .tools/wheels/.fetched

# Each language but Python brings proto-LANG, lint-LANG, build-LANG and test-LANG in its client.mk.
CLIENTS := $(patsubst clients/%/client.mk,%,$(wildcard clients/*/client.mk))
CONFORMANCE ?= python $(CLIENTS)
CONFORMING := $(filter $(CLIENTS),$(CONFORMANCE))
run-conformance = CONFORMANCE="$(CONFORMANCE)" $(BIN)/pytest tests/conformance $(TEST_ARGS)

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# $(call require,PROGRAM,WHY)
require = command -v $(1) >/dev/null || { echo "$(1) is missing: $(2)" >&2; exit 1; }

# $(call find-or-install,PROGRAM,DEBIAN PACKAGE)
find-or-install = PATH="$$PATH:/usr/sbin"; command -v $(1) >/dev/null || { \
	$(call require,apt-get,install $(2) with your system's package manager); \
	echo "Installing $(2)"; \
	$(SUDO) apt-get update -qq && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(2); }

# $(call generate-stubs,DIRECTORY)
generate-stubs = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	proto/lockyard/v1/*.proto

.PHONY: run test test-mysql faults bench proto lint lint-python lint-proto mariadb faketime
.PHONY: test-clients conformance lint-clients
.PHONY: test-deploy alerts

run: $(VENV)
	$(BIN)/lockyard serve

test: $(VENV) mariadb faketime $(GRPCURL)
	$(BIN)/pytest --numprocesses=$(TEST_JOBS) --dist=loadfile $(TEST_ARGS)

test-mysql: $(VENV) faketime $(MYSQLD)
	LOCKYARD_TEST_MYSQLD="$(CURDIR)/$(MYSQLD)" $(BIN)/pytest tests/store tests/failover $(TEST_ARGS)

.PHONY: simulate
simulate: $(VENV)
	$(BIN)/python -m tests.simulator $(if $(SEED),--seed $(SEED)) $(if $(SEEDS),--seeds $(SEEDS)) \
		$(if $(FIRST),--first $(FIRST)) $(if $(JOBS),--jobs $(JOBS)) $(if $(PLANT),--plant $(PLANT))

faults: $(VENV) mariadb
	$(BIN)/python -m tests.faults $(FAULTS_ARGS)
	$(BIN)/python -m tests.faults.freezes

.PHONY: overload
overload: $(VENV) mariadb
	$(BIN)/python -m tests.faults.overload $(OVERLOAD_ARGS)

test-clients: $(VENV) mariadb $(CONFORMING:%=build-%) $(CONFORMING:%=test-%)
	$(run-conformance)

conformance: $(VENV) mariadb $(CONFORMING:%=build-%)
	$(run-conformance)

# In a network of its own, which has only loopback: the manifests listen on 0.0.0.0.
test-deploy: $(VENV) mariadb $(DEPLOY_TOOLS) $(PROMETHEUS) $(WHEELS)
	$(DEPLOY_TOOLS) --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest tests/deploy $(TEST_ARGS)

alerts:
	{ printf '%s\n' '# Made by `make alerts` from deploy/prometheus/alerts.yml.' \
		'apiVersion: monitoring.coreos.com/v1' 'kind: PrometheusRule' 'metadata:' '  name: lockyard' 'spec:'; \
	sed '/^#/d; s/^./  &/' deploy/prometheus/alerts.yml; } > deploy/kubernetes/monitors/rules.yaml

bench: $(VENV) mariadb
	$(BIN)/python -m tests.bench $(BENCH_ARGS)

proto: $(VENV) $(CLIENTS:%=proto-%)
	rm -f $(STUBS)/*_pb2*
	$(call generate-stubs,clients/python)

lint: lint-python lint-proto

lint-clients: $(VENV) $(CLIENTS:%=lint-%)
	$(BIN)/mypy clients/python/conformance/driver.py

lint-python: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-proto: $(VENV) $(BUF)
	$(BUF) lint
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	$(call generate-stubs,"$$fresh") && \
	diff -rq -x __init__.py -x __pycache__ "$$fresh/lockyard/v1" $(STUBS) || \
	{ echo "The stubs do not match proto/: run 'make proto'" >&2; exit 1; }

$(VENV): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@

mariadb:
	@$(call find-or-install,mariadbd,mariadb-server)

faketime:
	@$(call find-or-install,faketime,faketime)

$(GRPCURL):
	@$(call find-or-install,go,golang-go)
	GOBIN="$(CURDIR)/$(@D)" go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v$(GRPCURL_VERSION)

$(MYSQLD):
	@$(call require,micromamba,it installs MySQL 8.4 from conda-forge. Put it on PATH and try again)
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/mysql" \
		--override-channels --channel conda-forge mysql-server=8.4

$(DEPLOY_TOOLS):
	@$(call require,micromamba,it installs Kubernetes from conda-forge. Put it on PATH and try again)
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/deploy" \
		--override-channels --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd docker-compose bubblewrap

# Unpacked, because installing the package would start a service.
$(PROMETHEUS):
	@$(call require,apt-get,it fetches Debian's prometheus package)
	$(SUDO) apt-get update -qq
	mkdir -p .tools/prometheus
	cd .tools/prometheus && apt-get download -qq prometheus && dpkg -x prometheus_*.deb . && rm *.deb

# What the Dockerfile installs, for the tests that have no network.
$(WHEELS): $(VENV)
	$(BIN)/pip download --quiet --disable-pip-version-check --dest $(@D) . hatchling
	touch $@

$(BUF):
	@$(call require,npm,it installs buf. Install Node.js and try again)
	npm install --silent --no-audit --no-fund --prefix .tools/buf-$(BUF_VERSION) @bufbuild/buf@$(BUF_VERSION)

-include clients/*/client.mk
include tests/bench/bench.mk
