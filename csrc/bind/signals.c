/* Letting SIGTERM and SIGINT stop a box's worker. */
#include "engine/signals.h"

#include "bind/bind.h"

static int restore_signals(lua_State *L) {
  (void)L;
  ob_restore_signals();
  return 0;
}

/* The value that it returns is made first, so that no error can leave the signals taken. */
static int heed_signals(lua_State *L) {
  lua_newtable(L);
  lua_newtable(L);
  lua_pushcfunction(L, restore_signals);
  lua_setfield(L, -2, "__close");
  lua_setmetatable(L, -2);
  if (ob_heed_signals(&ob_lua_box(L, 1)->setup)) return 1;
  return luaL_error(L, "run: another box is running with stop_on_signal");
}

static int is_signalled(lua_State *L) {
  lua_pushboolean(L, ob_is_signalled(&ob_lua_box(L, 1)->setup));
  return 1;
}

void ob_lua_add_signals(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"heed_signals", heed_signals}, {"is_signalled", is_signalled}, {NULL, NULL}};
  luaL_setfuncs(L, methods, 0);
}
