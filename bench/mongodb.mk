bench-programs: $(if $(OUTBOX_TEST_MONGODB),$(BUILD)/bench/mongodb_baseline mongodb-client)

$(BUILD)/bench/mongodb_baseline: bench/mongodb_baseline.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -O2 -o $@ $< $$(pkg-config --cflags --libs $(mongodb_LIBRARIES))
