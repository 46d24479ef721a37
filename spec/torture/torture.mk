# make torture    runs producers, hosts, workers and receivers under random faults, and checks the
#                 promises: make torture STORE=postgres SEED=7 KILLS=100 EVENTS=200000

# A store's name, or sqlite-shared for an outbox in the host's own file.
STORE ?= sqlite
SEED ?= 1
KILLS ?= 30
EVENTS ?= 30000

# Root gets a mount namespace, so that the small disk which is filled vanishes with the run.
OWN_MOUNTS = $(shell unshare --mount true 2>/dev/null && echo unshare --mount env OUTBOX_MAY_MOUNT=1)
TORTURED_SERVER = $(filter-out sqlite%,$(STORE))

.PHONY: torture torture-parts
torture:
	@bin/need-packages $(CORE_PACKAGES) $(TEST_PACKAGES) $(call of_stores,PACKAGES,$(TORTURED_SERVER)) \
	  $(if $(TORTURED_SERVER),$(FULL_TEST_PACKAGES))
	@$(MAKE) --no-print-directory --silent -j2 torture-parts
	@$(IN_TREE) $(OWN_MOUNTS) $(LUA) spec/torture/run.lua $(STORE) $(SEED) $(KILLS) $(EVENTS) $(PLANT)

torture-parts: core $(TORTURED_SERVER) $(BUILD)/spec/system.so $(BUILD)/spec/torture/shim.so \
  $(if $(filter mongodb,$(STORE)),mongodb-client)
specs: $(BUILD)/spec/torture/shim.so

$(BUILD)/spec/torture/shim.so: spec/torture/shim.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -O2 -g -fPIC -shared -o $@ $<
