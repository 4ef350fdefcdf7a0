TS := clients/typescript
TS_MODULES := $(TS)/node_modules/.package-lock.json
TS_LIBRARY := $(TS)/dist/index.js
TS_PROGRAMS := $(TS)/build/conformance/driver.js

.PHONY: proto-typescript lint-typescript build-typescript test-typescript

proto-typescript: $(TS_MODULES) $(BUF)
	cd $(TS) && "$(CURDIR)/$(BUF)" generate

lint-typescript: $(TS_PROGRAMS) $(BUF)
	cd $(TS) && node_modules/.bin/eslint --max-warnings 0 && node_modules/.bin/prettier --check .
	@cd $(TS) && fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	"$(CURDIR)/$(BUF)" generate --output "$$fresh" && diff -rq "$$fresh/src/gen" src/gen || \
	{ echo "The TypeScript stubs do not match proto/: run 'make proto'" >&2; exit 1; }

build-typescript: $(TS_PROGRAMS)

test-typescript: $(TS_PROGRAMS) $(VENV)
	cd $(TS) && node --test --test-concurrency=1 --test-timeout=300000 --test-reporter=spec \
		$(patsubst $(TS)/%.ts,build/%.js,$(wildcard $(TS)/test/*.test.ts))

$(TS_MODULES): $(TS)/package-lock.json
	@$(call require,npm,it builds the TypeScript client. Install Node.js and try again)
	cd $(TS) && npm ci --silent --no-audit --no-fund --ignore-scripts

$(TS_LIBRARY): $(TS_MODULES) $(TS)/tsconfig.json $(shell find $(TS)/src -name '*.ts')
	cd $(TS) && node_modules/.bin/tsc

$(TS_PROGRAMS): $(TS_LIBRARY) $(TS)/tsconfig.dev.json $(wildcard $(TS)/bench/*.ts $(TS)/conformance/*.ts $(TS)/test/*.ts)
	cd $(TS) && node_modules/.bin/tsc --project tsconfig.dev.json
