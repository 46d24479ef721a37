/* Instants are read in Lua, so libFuzzer gets its coverage from a hook on each line. */
#include <lualib.h>

#include "fuzz.h"

__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t steps[1 << 12];

static void count_step(lua_State *L, lua_Debug *at) {
  (void)L;
  static unsigned last_line;
  steps[(last_line * 67 + (unsigned)at->currentline) % sizeof steps]++;
  last_line = (unsigned)at->currentline;
}

static lua_State *start(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  expect_lua_success(L, luaL_dofile(L, "spec/fuzz/instant.lua"));
  lua_sethook(L, count_step, LUA_MASKLINE, 0);
  return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (!L) L = start();
  try_in_lua(L, data, size);
  return 0;
}
