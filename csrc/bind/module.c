/* The module `outbox.core`. */
#include "bind/bind.h"
#include "store/sqlite/sqlite.h"

static int backoff_ms(lua_State *L) {
  lua_pushinteger(L,
                  ob_doubling_ms(luaL_checkinteger(L, 1), OB_DEFAULT_BASE_MS, OB_DEFAULT_CAP_MS));
  return 1;
}

static int steady_ms(lua_State *L) {
  lua_pushinteger(L, ob_steady_ms());
  return 1;
}

__attribute__((visibility("default"))) int luaopen_outbox_core(lua_State *L);

int luaopen_outbox_core(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"backoff_ms", backoff_ms},
      {"steady_ms", steady_ms},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  lua_pushlightuserdata(L, (void *)&ob_sqlite_driver);
  lua_setfield(L, -2, "sqlite");
  ob_lua_open_encoder(L);
  ob_lua_open_decoder(L);
  ob_lua_open_webhooks(L);
  ob_lua_open_box(L);
  return 1;
}
