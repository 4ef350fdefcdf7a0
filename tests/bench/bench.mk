BENCH_GO := tests/bench/go
BENCH_BUILT := .tools/bench
BENCH_OUT ?=
ETCD := .tools/etcd/usr/bin/etcd
CURATOR_JAR := /usr/share/java/curator-recipes.jar
CHART_PYTHON := .tools/chart/bin/python

.PHONY: build-bench lint-bench test-bench bench-peers bench-chart

build-bench: go-toolchain
	cd $(BENCH_GO) && go build -o "$(CURDIR)/$(BENCH_BUILT)/" ./...

lint-clients: lint-bench
lint-bench: $(STATICCHECK)
	cd $(BENCH_GO) && ! gofmt -l . | grep .
	cd $(BENCH_GO) && go mod tidy -diff && go vet ./... && "$(CURDIR)/$(STATICCHECK)" ./...

test-clients: test-bench
test-bench: go-toolchain
	cd $(BENCH_GO) && go test ./load

bench-peers: $(VENV) mariadb $(ETCD) $(CURATOR_JAR)
	@$(BIN)/python -m tests.bench.peers $(if $(BENCH_OUT),--out "$(BENCH_OUT)") $(BENCH_ARGS)

bench-chart: .tools/chart/.installed
	$(CHART_PYTHON) -I tests/bench/chart.py "$(BENCH_OUT)" "$(CHART)"

# Unpacked, because installing the package would start a service.
$(ETCD):
	@$(call require,apt-get,it fetches Debian's etcd-server package)
	$(SUDO) apt-get update -qq
	mkdir -p .tools/etcd
	cd .tools/etcd && apt-get download -qq etcd-server && dpkg -x etcd-server_*.deb . && rm *.deb

# It brings libzookeeper-java, which has the server but no service.
$(CURATOR_JAR): | java-tools
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends libcurator-recipes-java

.tools/chart/.installed:
	$(PYTHON) -m venv $(@D)
	$(CHART_PYTHON) -m pip install --quiet --disable-pip-version-check matplotlib
	touch $@
