# The command line, the metrics and the dashboard.
TEST_PACKAGES += lua-argparse lua-penlight bsdutils util-linux
FULL_TEST_PACKAGES += prometheus chromium chromium-driver curl systemd
BENCH_PACKAGES += lua-argparse lua-penlight

# Remakes the pictures of the dashboard in docs/.
.PHONY: screenshots
screenshots: core
	@bin/need-packages $(TEST_PACKAGES) chromium fonts-inter
	$(IN_TREE) $(LUA) spec/ops/screenshots.lua
