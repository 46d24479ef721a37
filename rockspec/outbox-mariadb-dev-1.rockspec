rockspec_format = "3.0"
package = "outbox-mariadb"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "The outbox's store on MariaDB",
  detailed = [[
    Lets outbox.open take mariadb:// and mysql:// URLs, for MariaDB 10.6 or later. It builds on
    MariaDB Connector/C 3.3 or later, which pkg-config must find as libmariadb.
  ]],
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5", "outbox == dev-1" }

build = {
  type = "make",
  build_target = "mariadb",
  install_target = "install-mariadb",
  variables = { BUILD = "build/rock", CFLAGS = "$(CFLAGS)", LUA_INCDIR = "$(LUA_INCDIR)" },
  install_variables = { INST_LIBDIR = "$(LIBDIR)" },
}
