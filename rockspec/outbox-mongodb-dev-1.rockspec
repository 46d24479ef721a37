rockspec_format = "3.0"
package = "outbox-mongodb"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "The outbox's store on MongoDB",
  detailed = [[
    Lets outbox.open take mongodb:// URLs, for a replica set of MongoDB 7.0 or later. It builds on
    libmongoc 1.21 or a later 1.x, which pkg-config must find.
  ]],
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5", "outbox == dev-1" }

build = {
  type = "make",
  build_target = "mongodb",
  install_target = "install-mongodb",
  variables = { BUILD = "build/rock", CFLAGS = "$(CFLAGS)", LUA_INCDIR = "$(LUA_INCDIR)" },
  install_variables = { INST_LIBDIR = "$(LIBDIR)" },
}
