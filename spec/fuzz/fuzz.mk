# make fuzz       runs libFuzzer on each of our parsers: make fuzz FUZZERS=json SECONDS_EACH=600

FUZZERS ?= $(basename $(notdir $(wildcard spec/fuzz/*.c)))
SECONDS_EACH ?= 10
FUZZ_PACKAGES := clang libclang-rt-dev

FUZZ := $(BUILD)/fuzz
FUZZ_CC = clang $(COMPILE) -D__SANITIZE_ADDRESS__ -O1 -g -fno-sanitize-recover=all \
  -fsanitize=address,undefined,float-cast-overflow
FUZZED_SOURCES := $(wildcard csrc/base/*.c) csrc/engine/spool.c csrc/engine/definition.c \
  csrc/webhook/guard.c csrc/webhook/endpoint.c csrc/webhook/signature.c csrc/webhook/url.c \
  csrc/bind/encode.c csrc/bind/decode.c csrc/bind/scratch.c csrc/bind/fields.c

$(FUZZ)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) -fsanitize=fuzzer-no-link $$(pkg-config --cflags $(CORE_LIBRARIES)) -MMD -c -o $@ $<

-include $(shell find $(FUZZ)/objects -name '*.d' 2>/dev/null)

.PRECIOUS: $(FUZZ)/objects/%.o
$(FUZZ)/bin/%: $(FUZZ)/objects/spec/fuzz/%.o $(FUZZED_SOURCES:%.c=$(FUZZ)/objects/%.o)
	@mkdir -p $(@D)
	$(FUZZ_CC) -fsanitize=fuzzer -o $@ $^ $$(pkg-config --libs $(CORE_LIBRARIES) lua5.4) -lm

# Each line of NAME.seeds is a first input. What is found is kept in build/fuzz for the next run.
# Leaks are looked for at the end only, since beside a collector every input seems to have one.
.PHONY: fuzz fuzzers
fuzzers: $(FUZZERS:%=$(FUZZ)/bin/%)
fuzz:
	@bin/need-packages $(CORE_PACKAGES) $(FUZZ_PACKAGES)
	@$(MAKE) --no-print-directory --silent -j2 fuzzers
	@passed=0 failed=0; for name in $(FUZZERS); do \
	  corpus=$(FUZZ)/corpus/$$name log=$(FUZZ)/$$name.log; mkdir -p $$corpus; \
	  awk -v to=$$corpus/seed- '{ printf "%s", $$0 > (to NR) }' spec/fuzz/$$name.seeds || exit; \
	  if $(IN_TREE) $(FUZZ)/bin/$$name -max_total_time=$(SECONDS_EACH) -timeout=20 -max_len=4096 \
	    -detect_leaks=0 -artifact_prefix=$(FUZZ)/$$name- $$corpus >$$log 2>&1; \
	  then passed=$$((passed + 1)); echo "$$name: $$(tail -n 1 $$log)"; \
	  else failed=$$((failed + 1)); echo "$$name:"; grep -v '^#[0-9]' $$log | tail -n 60; fi; \
	done; echo "$$passed passed, $$failed failed"; [ $$failed = 0 ]
