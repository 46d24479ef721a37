# make            builds the module into build/
# make demo       runs a small CMS
# make test       runs the specs on SQLite
# make bench      measures it beside its peers
# make lint       runs the linters and the type checker; `make format` mends the layout

LUA ?= lua5.4
BUILD ?= build
CFLAGS ?= -O2 -g
SANITIZE ?=
LUA_CFLAGS = $(if $(LUA_INCDIR),-I$(LUA_INCDIR),$(shell pkg-config --cflags lua5.4))

CORE_LIBRARIES := sqlite3 uuid yajl libxxhash libcurl libcrypto
CORE_PACKAGES := build-essential pkg-config lua5.4 liblua5.4-dev libsqlite3-dev uuid-dev \
  libyajl-dev libxxhash-dev libcurl4-openssl-dev libssl-dev
TEST_PACKAGES := lua-busted lua-cjson lua-dkjson lua-filesystem lua-luv lua-sql-sqlite3 luarocks \
  sqlite3 locales git zip unzip
DEMO_PACKAGES := lua-sql-sqlite3 lua-luv
# Too large for `make test`, whose specs say that they skip what needs these.
FULL_TEST_PACKAGES :=
SERVER_STORES := $(filter-out sqlite,$(notdir $(patsubst %/,%,$(wildcard csrc/store/*/))))
STORES ?= $(SERVER_STORES)

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
  -Wno-missing-field-initializers
COMPILE = -std=c11 -D_GNU_SOURCE -Icsrc $(LUA_CFLAGS) $(WARNINGS)
# Threads, and the handlers that run at a fork, must outlive any Lua state: hence nodelete.
MODULE = -pthread -fPIC -fvisibility=hidden -fno-plt $(if $(SANITIZE),$(SANITIZED),-flto=auto)
SANITIZED = -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
LINK = -shared -Wl,-z,nodelete -Wl,--as-needed -Wl,--gc-sections

SHARED_SOURCES := $(wildcard csrc/base/*.c csrc/store/*.c)
CORE_SOURCES := $(SHARED_SOURCES) $(filter-out csrc/bind/store_module.c, \
  $(wildcard csrc/store/sqlite/*.c csrc/engine/*.c csrc/webhook/*.c csrc/bind/*.c))
objects = $(patsubst csrc/%.c,$(BUILD)/objects/%.o,$(1))

# Lets lua5.4 and busted find this checkout's modules.
IN_TREE = LUA_PATH_5_4='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;;' \
  LUA_CPATH_5_4='$(abspath $(BUILD))/?.so;;'

.PHONY: core install rockspecs rock demo test test-all test-asan test-tsan full-test-packages servers-up servers-down specs lint lint-c lint-lua format clean

core: $(BUILD)/outbox/core.so

$(BUILD)/outbox/core.so: $(call objects,$(CORE_SOURCES))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(MODULE) $(LINK) $(LDFLAGS) -o $@ $^ $$(pkg-config --libs $(CORE_LIBRARIES)) -lm

# A part adds its packages and targets in a file of its own. A store's sets NAME_LIBRARIES, for
# pkg-config, and NAME_PACKAGES.
include $(wildcard csrc/store/*/*.mk spec/*/*.mk bench/*.mk)
of_stores = $(foreach store,$(2),$($(store)_$(1)))

define store_rules
.PHONY: $(1) install-$(1)
$(1): $(BUILD)/outbox/store/$(1).so
$(BUILD)/objects/store/$(1)/%.o: LIBRARIES = $($(1)_LIBRARIES)
$(BUILD)/outbox/store/$(1).so: csrc/bind/store_module.c \
  $(call objects,$(SHARED_SOURCES) $(wildcard csrc/store/$(1)/*.c))
	@mkdir -p $$(@D)
	$(CC) $(COMPILE) $(MODULE) $(CFLAGS) -DOB_STORE=$(1) $(LINK) $(LDFLAGS) -o $$@ $$^ \
	  $$$$(pkg-config --libs $($(1)_LIBRARIES) uuid yajl libxxhash)
install-$(1): $(1)
	install -D $(BUILD)/outbox/store/$(1).so '$(INST_LIBDIR)/outbox/store/$(1).so'
endef
$(foreach store,$(SERVER_STORES),$(eval $(call store_rules,$(store))))

LIBRARIES = $(CORE_LIBRARIES)
$(BUILD)/objects/%.o: csrc/%.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(MODULE) $(CFLAGS) $$(pkg-config --cflags $(LIBRARIES)) -MMD -c -o $@ $<

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)

# For luarocks, which names the directories.
install: core
	install -D $(BUILD)/outbox/core.so '$(INST_LIBDIR)/outbox/core.so'
	mkdir -p '$(INST_LUADIR)'
	cp -R lua/outbox '$(INST_LUADIR)'
	$(if $(wildcard bin/outbox),install -D bin/outbox '$(INST_BINDIR)/outbox')

# Copies of the rockspecs in build/ that fetch the source from URL: by default, this repository.
URL ?= git+file://$(CURDIR)
rockspecs:
	@mkdir -p $(BUILD)
	@for file in rockspec/*.rockspec; do \
	  sed 's|^source = .*|source = { url = "$(URL)" }|' $$file > $(BUILD)/$${file##*/}; \
	done

# Source rocks in build/, of what is committed there.
rock: rockspecs
	cd $(BUILD) && for file in *.rockspec; do luarocks --lua-version 5.4 pack $$file || exit; done

demo:
	@bin/need-packages $(CORE_PACKAGES) $(DEMO_PACKAGES)
	@$(MAKE) --no-print-directory --silent -j2 core
	@$(IN_TREE) $(LUA) examples/demo.lua

test:
	@bin/need-packages $(CORE_PACKAGES) $(TEST_PACKAGES) $(call of_stores,PACKAGES,$(TESTED_STORES))
	@$(MAKE) --no-print-directory --silent -j2 specs

full-test-packages:
	@bin/need-packages $(CORE_PACKAGES) $(call of_stores,PACKAGES,$(STORES)) $(FULL_TEST_PACKAGES)

test-all: full-test-packages
	@trap '$(MAKE) --no-print-directory servers-down' EXIT; \
	  urls=$$($(MAKE) --no-print-directory servers-up) && eval "$$urls" && \
	  $(MAKE) --no-print-directory test

# lua5.4 is not built with a sanitizer, so its runtime is preloaded. Specs tagged #uninstrumented
# build or run other programs, which the sanitizers would learn nothing from.
test-asan: SANITIZERS = address,undefined
test-tsan: SANITIZERS = thread
# The specs in which our threads meet: the flusher, the worker, the sender and the poller.
test-tsan: ARGS ?= $(addprefix spec/,sqlite webhooks hosts/polling_spec.lua interface_spec.lua \
  $(patsubst %,conformance/%_spec.lua,emit deliver subscriptions workers crash webhook))
test-asan test-tsan: test-%:
	@$(MAKE) --no-print-directory --silent -j2 specs BUILD=$(BUILD)/$* SANITIZE=$(SANITIZERS) \
	  RUN_WITH="LD_PRELOAD=$$($(CC) -print-file-name=lib$*.so) $(SANITIZER_OPTIONS)" \
	  ARGS="--exclude-tags=uninstrumented $(ARGS)"

# GCC 12's leak checker takes a thread-local block at a certain address for one of an old glibc's,
# and crashes on its made-up bounds: hence intercept_tls_get_addr.
SANITIZER_OPTIONS = TSAN_OPTIONS='halt_on_error=1 report_thread_leaks=0' LSAN_OPTIONS='print_suppressions=0 \
  suppressions=$(CURDIR)/spec/support/leaks.supp intercept_tls_get_addr=0'

# Each store has a script bin/server-NAME, which takes `up` or `down`.
servers-up servers-down: servers-%:
	@set -e; for store in $(STORES); do bin/server-$$store $*; done

# A store is tested when its URL is in the environment.
TESTED_STORES = $(foreach store,$(SERVER_STORES), \
  $(if $(OUTBOX_TEST_$(shell echo $(store) | tr a-z A-Z)),$(store)))

# ARGS go to busted: make specs ARGS='spec/emit_spec.lua --filter=dedupe'
specs: core $(TESTED_STORES) $(patsubst spec/support/%.c,$(BUILD)/spec/%.so,$(wildcard spec/support/*.c))
	$(IN_TREE) $(RUN_WITH) $(LUA) spec/run.lua $(ARGS)

$(BUILD)/spec/%.so: spec/support/%.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -O2 -g -pthread -fPIC -shared -o $@ $< -lsqlite3

C_FILES = $(shell find csrc spec bench -name node_modules -prune -o -name '*.[ch]' -print)
LUA_FILES = lua spec examples bench rockspec/*.rockspec $(wildcard bin/outbox)
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/outbox-tools
STYLUA = $(TOOLS)/node_modules/.bin/stylua
LUALS = $(TOOLS)/luals/bin/lua-language-server

lint: lint-c lint-lua

lint-c:
	@bin/need-packages $(CORE_PACKAGES) $(call of_stores,PACKAGES,$(SERVER_STORES)) clang-format clang-tidy
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P2 -I{} clang-tidy --quiet {} -- $(COMPILE) \
	  -fno-caret-diagnostics -DOB_STORE=sqlite $$(pkg-config --cflags $(CORE_LIBRARIES) $(call of_stores,LIBRARIES,$(SERVER_STORES)) | sed 's/-I/-isystem /g')

lint-lua: $(STYLUA) $(LUALS)
	@bin/need-packages lua-check
	@luacheck --quiet $(LUA_FILES)
	@$(STYLUA) --check $(LUA_FILES)
	@$(LUALS) --check=lua --checklevel=Warning --logpath=$(abspath $(BUILD))/luals \
	  --metapath=$(abspath $(BUILD))/luals/meta

format: $(STYLUA)
	@clang-format -i $(C_FILES)
	@$(STYLUA) $(LUA_FILES)

$(STYLUA):
	@command -v npm >/dev/null || bin/need-packages npm
	npm install --silent --prefix $(TOOLS) @johnnymorganz/stylua-bin@2.5.2

$(LUALS):
	micromamba create --quiet --yes --prefix $(TOOLS)/luals --channel conda-forge lua-language-server

clean:
	rm -rf $(BUILD)
