rockspec_format = "3.0"
package = "outbox"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in. `make rock` packs one with this URL
-- replaced by that of the repository.
source = { url = "git+file://." }

description = {
  summary = "A transactional outbox: events that survive any crash, delivered in order",
  detailed = [[
    Emit an event with the write that caused it, and a worker delivers it to Lua handlers and
    webhooks, with retries. The core is C, on the system's SQLite.
  ]],
}

supported_platforms = { "linux" }
-- The command needs all three, and the dashboard Penlight. The library itself loads none of them.
dependencies = { "lua >= 5.4, < 5.5", "argparse >= 0.7", "penlight >= 1.13, < 2", "luv >= 1.44" }

build = {
  type = "make",
  build_target = "core",
  variables = { BUILD = "build/rock", CFLAGS = "$(CFLAGS)", LUA_INCDIR = "$(LUA_INCDIR)" },
  install_variables = {
    INST_LIBDIR = "$(LIBDIR)",
    INST_LUADIR = "$(LUADIR)",
    INST_BINDIR = "$(BINDIR)",
  },
}
