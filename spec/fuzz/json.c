/* The JSON checker, reader and writer, through their Lua functions. The properties are in json.lua.
 */
#include <lualib.h>

#include "bind/bind.h"
#include "fuzz.h"

static lua_State *start(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  expect_lua_success(L, luaL_loadfile(L, "spec/fuzz/json.lua"));
  lua_newtable(L);
  ob_lua_open_encoder(L);
  ob_lua_open_decoder(L);
  expect_lua_success(L, lua_pcall(L, 1, 1, 0));
  return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (!L) L = start();
  try_in_lua(L, data, size);
  return 0;
}
