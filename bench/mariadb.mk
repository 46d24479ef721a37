bench-programs: $(if $(OUTBOX_TEST_MARIADB),$(BUILD)/bench/mariadb_baseline)

$(BUILD)/bench/mariadb_baseline: bench/mariadb_baseline.c csrc/store/mariadb/address.c \
  $(addprefix csrc/base/,arena.c clock.c error.c ids.c text.c)
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -O2 -o $@ $^ $$(pkg-config --cflags --libs $(mariadb_LIBRARIES) uuid libxxhash)
