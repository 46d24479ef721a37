rockspec_format = "3.0"
package = "outbox-postgres"
version = "dev-1"

source = { url = "git+file://." }

description = {
  summary = "The PostgreSQL store of outbox",
  detailed = "Lets outbox.open take postgres:// URLs. It needs libpq 14 or later.",
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5", "outbox == dev-1" }

build = {
  type = "make",
  build_target = "postgres",
  install_target = "install-postgres",
  variables = { BUILD = "build/rock", CFLAGS = "$(CFLAGS)", LUA_INCDIR = "$(LUA_INCDIR)" },
  install_variables = { INST_LIBDIR = "$(LIBDIR)" },
}
