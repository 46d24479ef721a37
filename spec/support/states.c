/* A host that opens a Lua state for each request, and closes it afterwards. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

/* Runs the code in a new state, and raises its error if it has one. */
static int serve(lua_State *L) {
  const char *code = luaL_checkstring(L, 1);
  lua_State *request = luaL_newstate();
  luaL_openlibs(request);
  int failed = luaL_dostring(request, code);
  if (failed) lua_pushstring(L, lua_tostring(request, -1));
  lua_close(request);
  return failed ? lua_error(L) : 0;
}

int luaopen_spec_states(lua_State *L);

int luaopen_spec_states(lua_State *L) {
  lua_pushcfunction(L, serve);
  return 1;
}
