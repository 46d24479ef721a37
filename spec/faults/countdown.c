/* The countdown, and the Lua module that sets it. */
#include <lauxlib.h>
#include <lua.h>
#include <sqlite3.h>

#include "faults.h"

static _Atomic fault_kind armed;
static atomic_long left;
static atomic_bool lasting;

bool fault_strikes(fault_kind kind) {
  if (kind != armed) return false;
  long now_left = --left;
  return now_left == 0 || (now_left < 0 && lasting);
}

/* arm(kind, n, lasting): the nth such operation fails, and if `lasting` all later ones too. */
static int arm(lua_State *L) {
  static const char *const kinds[] = {
      "none",         "allocation",  "system call", "SQLite allocation",
      "SQLite write", "SQLite read", "power",       NULL};
  armed = NO_FAULT;
  left = (long)luaL_checkinteger(L, 2);
  lasting = lua_toboolean(L, 3);
  armed = (fault_kind)luaL_checkoption(L, 1, NULL, kinds);
  return 0;
}

static int disarm(lua_State *L) {
  (void)L;
  armed = NO_FAULT;
  return 0;
}

static int has_struck(lua_State *L) {
  lua_pushboolean(L, left <= 0);
  return 1;
}

/* Our blocks, and SQLite's bytes. */
static int memory_in_use(lua_State *L) {
  lua_pushinteger(L, live_blocks);
  lua_pushinteger(L, sqlite3_memory_used());
  return 2;
}

static int keep_images(lua_State *L) {
  keep_disk_images((unsigned)luaL_checkinteger(L, 1));
  return 0;
}

__attribute__((visibility("default"))) int luaopen_faults(lua_State *L);

int luaopen_faults(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"arm", arm},
      {"disarm", disarm},
      {"has_struck", has_struck},
      {"memory_in_use", memory_in_use},
      {"keep_disk_images", keep_images},
      {NULL, NULL},
  };
  if (!hook_sqlite()) return luaL_error(L, "SQLite is in use already");
  luaL_newlib(L, functions);
  return 1;
}
