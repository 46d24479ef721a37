# make faults     fails every allocation, system call and write in turn; the specs try a sample

# The module's own objects, linked with code that steps in between them and the system.
FAULTY_CORE := $(BUILD)/faulty/core.so
FAULTY_CALLS := malloc calloc realloc free open mmap flock posix_fallocate eventfd pthread_create

# Link-time optimization would take the two ob_alloc for one.
$(BUILD)/faulty/%.o: spec/faults/%.c spec/faults/faults.h $(wildcard csrc/base/arena.[ch])
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(MODULE) $(CFLAGS) -fno-lto -c -o $@ $<

$(FAULTY_CORE): $(patsubst spec/faults/%.c,$(BUILD)/faulty/%.o,$(wildcard spec/faults/*.c)) \
  $(call objects,$(filter-out csrc/base/arena.c,$(CORE_SOURCES)))
	$(CC) $(MODULE) $(CFLAGS) $(LINK) $(FAULTY_CALLS:%=-Wl,--wrap=%) -o $@ \
	  $^ $$(pkg-config --libs $(CORE_LIBRARIES)) -lm

# Not when only other specs were asked for.
specs: $(if $(filter spec/%,$(ARGS)),$(if $(filter spec/faults%,$(ARGS)),$(FAULTY_CORE)),$(FAULTY_CORE))

.PHONY: faults
faults:
	@OUTBOX_EVERY_FAULT=1 $(MAKE) --no-print-directory test ARGS='spec/faults $(ARGS)'
