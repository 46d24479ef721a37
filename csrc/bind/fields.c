/* Plain values between Lua and C. */
#include "bind/bind.h"

int ob_lua_failure(lua_State *L, const ob_error *error) {
  lua_pushnil(L);
  lua_pushstring(L, error->message);
  lua_pushstring(L, ob_code_name(error->code));
  return 3;
}

int ob_lua_result(lua_State *L, bool succeeded, const ob_error *error) {
  if (!succeeded) return ob_lua_failure(L, error);
  lua_pushboolean(L, true);
  return 1;
}

void ob_lua_set_text(lua_State *L, const char *name, ob_text text) {
  ob_lua_push_text(L, text);
  lua_setfield(L, -2, name);
}

void ob_lua_set_integer(lua_State *L, const char *name, int64_t integer) {
  lua_pushinteger(L, integer);
  lua_setfield(L, -2, name);
}

void ob_lua_set_boolean(lua_State *L, const char *name, bool boolean) {
  lua_pushboolean(L, boolean);
  lua_setfield(L, -2, name);
}

ob_text ob_lua_text_field(lua_State *L, int index, const char *name) {
  ob_text text = {0};
  if (lua_getfield(L, index, name) == LUA_TSTRING) text.data = lua_tolstring(L, -1, &text.size);
  lua_pop(L, 1);
  return text;
}

int64_t ob_lua_integer_field(lua_State *L, int index, const char *name, int64_t otherwise) {
  int64_t integer = lua_getfield(L, index, name) == LUA_TNUMBER ? lua_tointeger(L, -1) : otherwise;
  lua_pop(L, 1);
  return integer;
}

bool ob_lua_boolean_field(lua_State *L, int index, const char *name) {
  lua_getfield(L, index, name);
  bool boolean = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return boolean;
}
