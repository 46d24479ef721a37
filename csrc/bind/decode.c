/* JSON to Lua values that encode to the same JSON again. */
#include "base/json_read.h"
#include "bind/bind.h"

#define ARRAY_METATABLE lua_upvalueindex(2)

/* The tokens give each table's size beforehand, so none is ever rehashed. Returns the next token.
 */
static const ob_json *push_value(lua_State *L, const ob_json *token) {
  const ob_json *next = token + 1;
  switch (token->kind) {
  case OB_JSON_NULL: lua_pushlightuserdata(L, NULL); break;
  case OB_JSON_BOOLEAN: lua_pushboolean(L, (int)token->integer); break;
  case OB_JSON_INTEGER: lua_pushinteger(L, token->integer); break;
  case OB_JSON_FLOAT: lua_pushnumber(L, token->number); break;
  case OB_JSON_STRING: ob_lua_push_text(L, token->string); break;
  case OB_JSON_ARRAY:
    luaL_checkstack(L, 3, NULL);
    lua_createtable(L, (int)token->count, 0);
    for (size_t i = 1; i <= token->count; i++) {
      next = push_value(L, next);
      lua_rawseti(L, -2, (lua_Integer)i);
    }
    lua_pushvalue(L, ARRAY_METATABLE);
    lua_setmetatable(L, -2);
    break;
  case OB_JSON_OBJECT:
    luaL_checkstack(L, 4, NULL);
    lua_createtable(L, 0, (int)token->count);
    for (size_t i = 0; i < token->count; i++) {
      ob_lua_push_text(L, next->string);
      next = push_value(L, next + 1);
      lua_rawset(L, -3);
    }
    break;
  }
  return next;
}

static int decode(lua_State *L) {
  ob_text text = ob_lua_text(L, 1);
  lua_settop(L, 1);
  ob_scratch *scratch = ob_lua_borrow_scratch(L);
  const ob_json *root = ob_json_parse(&scratch->arena, text);
  if (root) push_value(L, root);
  else lua_pushfstring(L, "the payload is not valid JSON: %s", scratch->error.message);
  ob_lua_return_scratch(L, 2);
  return root ? 1 : lua_error(L);
}

/* Like push_value, but it raises for a key that is given twice. */
static void push_envelope(lua_State *L, const ob_json *object, const ob_json_part *part) {
  lua_createtable(L, 0, (int)object->count);
  for (const ob_json *key = object + 1; key < ob_json_after(object); key = ob_json_after(key + 1)) {
    ob_lua_push_text(L, key->string);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, -3) != LUA_TNIL) {
      lua_pushfstring(L, "the field \"%s\" is given twice", lua_tostring(L, -2));
      lua_error(L);
    }
    lua_pop(L, 1);
    if (ob_text_equal(key->string, part->name)) {
      ob_lua_push_text(L, part->json);
      ob_lua_wrap_json(L, part->depth);
    } else {
      push_value(L, key + 1);
    }
    lua_rawset(L, -3);
  }
}

static int decode_envelope(lua_State *L) {
  ob_text text = ob_lua_text(L, 1);
  ob_json_part part = {.name = OB_TEXT("payload")};
  lua_settop(L, 1);
  ob_scratch *scratch = ob_lua_borrow_scratch(L);
  const ob_json *root = ob_json_parse_around(&scratch->arena, text, &part);
  bool is_object = root && root->kind == OB_JSON_OBJECT;
  if (is_object) push_envelope(L, root, &part);
  else if (root) lua_pushliteral(L, "not a JSON object");
  else lua_pushfstring(L, "not valid JSON: %s", scratch->error.message);
  ob_lua_return_scratch(L, 2);
  return is_object ? 1 : lua_error(L);
}

void ob_lua_open_decoder(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"decode", decode}, {"decode_envelope", decode_envelope}, {NULL, NULL}};
  lua_pushlightuserdata(L, NULL); /* the same value as cjson.null */
  lua_setfield(L, -2, "null");

  lua_pushnil(L);
  luaL_newmetatable(L, OB_ARRAY_TYPE);
  ob_lua_set_text(L, "__jsontype", OB_TEXT("array"));
  lua_pushvalue(L, -1);
  lua_setfield(L, -4, "array_metatable");
  luaL_setfuncs(L, functions, 2);
}
