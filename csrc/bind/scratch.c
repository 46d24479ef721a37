/* Arenas that belong to a userdata, so that no Lua error can leak them. */
#include "bind/bind.h"

static int collect(lua_State *L) {
  ob_scratch *scratch = lua_touserdata(L, 1);
  ob_arena_free(&scratch->arena);
  return 0;
}

ob_scratch *ob_lua_new_scratch(lua_State *L) {
  ob_scratch *scratch = lua_newuserdatauv(L, sizeof *scratch, 0);
  scratch->arena = (ob_arena){.error = &scratch->error};
  scratch->error.code = OB_OK;
  if (luaL_newmetatable(L, "outbox.core.scratch")) {
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);
  return scratch;
}

ob_scratch *ob_lua_borrow_scratch(lua_State *L) {
  ob_scratch *scratch = lua_touserdata(L, lua_upvalueindex(1));
  if (!scratch) return ob_lua_new_scratch(L);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushnil(L);
  lua_replace(L, lua_upvalueindex(1));
  return scratch;
}

void ob_lua_return_scratch(lua_State *L, int index) {
  ob_scratch *scratch = lua_touserdata(L, index);
  ob_arena_reset(&scratch->arena);
  scratch->error.code = OB_OK;
  lua_copy(L, index, lua_upvalueindex(1));
}
