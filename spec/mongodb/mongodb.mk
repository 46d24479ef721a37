# MongoDB's server comes without a shell, so the specs and bin/server-mongodb have their own client.
.PHONY: mongodb-client
mongodb-client: $(BUILD)/spec/mongodb/client.so
specs: $(if $(OUTBOX_TEST_MONGODB),mongodb-client)

$(BUILD)/spec/mongodb/client.so: spec/mongodb/client.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -O2 -g -fPIC -shared -Wl,-z,nodelete -o $@ $< \
	  $$(pkg-config --cflags --libs $(mongodb_LIBRARIES))
