# make bench [SUITES="sqlite webhooks"] [RUNS=3] [SCALE=1]
# A suite for a server runs when its URL is in the environment: see `make servers-up`.
SUITES ?= $(sort $(basename $(notdir $(wildcard bench/suites/*.lua))))
BENCH_PACKAGES += lua-luv lua-cjson lua-sql-sqlite3

.PHONY: bench bench-programs
bench: bench/peers/node_modules
	@bin/need-packages $(CORE_PACKAGES) $(BENCH_PACKAGES) $(call of_stores,PACKAGES,$(TESTED_STORES))
	@$(MAKE) --no-print-directory --silent -j2 core $(TESTED_STORES) bench-programs
	@BUILD=$(BUILD) $(IN_TREE) $(LUA) bench/run.lua $(SUITES)

# better-sqlite3 is compiled, for a few minutes, against the headers of this Node.
bench/peers/node_modules:
	@command -v npm >/dev/null || bin/need-packages npm
	cd bench/peers && \
	  npm_config_nodedir=$$(node -p 'path.resolve(process.execPath, "../..")') npm install --no-package-lock >&2
