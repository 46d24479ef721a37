/* Values as SQL text, for hosts' drivers that cannot bind them. */
#include "bind/hosts.h"

static int hex(lua_State *L) {
  static const char digits[] = "0123456789abcdef";
  ob_text text = ob_lua_text(L, 1);
  luaL_Buffer buffer;
  char *out = luaL_buffinitsize(L, &buffer, 2 * text.size);
  for (size_t i = 0; i < text.size; i++) {
    *out++ = digits[(unsigned char)text.data[i] >> 4];
    *out++ = digits[text.data[i] & 0xF];
  }
  luaL_pushresultsize(&buffer, 2 * text.size);
  return 1;
}

/* In SQLite, only the quote itself means anything inside quotes. The text holds no NUL. */
static void add_quoted(luaL_Buffer *buffer, const char *text) {
  luaL_addchar(buffer, '\'');
  luaL_addgsub(buffer, text, "'", "''");
  luaL_addchar(buffer, '\'');
}

static int sqlite_values(lua_State *L) {
  int last = lua_gettop(L);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  luaL_addstring(&buffer, luaL_checkstring(L, 1));
  for (int i = 2; i <= last; i++) {
    if (lua_isinteger(L, i)) luaL_addstring(&buffer, lua_tostring(L, i));
    else add_quoted(&buffer, luaL_checkstring(L, i));
    luaL_addchar(&buffer, i < last ? ',' : ')');
  }
  luaL_pushresult(&buffer);
  return 1;
}

void ob_lua_add_literals(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"hex", hex}, {"sqlite_values", sqlite_values}, {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
