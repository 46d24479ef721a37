/* Lua values to JSON, straight from the stack. Tables are read raw, and nothing is rounded. */
#include <ctype.h>
#include <math.h>

#include "base/json_write.h"
#include "bind/bind.h"

enum { LONGEST_SHOWN_KEY = 64, MOST_SHOWN_LEVELS = 16 };

/* A table that is being written, and where in it we are. */
typedef struct {
  const void *table;
  ob_text key;       /* in an object */
  lua_Integer index; /* in an array; 0 in an object */
} level;

typedef struct {
  lua_State *L;
  const char *name;
  ob_arena *arena;
  ob_bytes out;
  int depth;
  level path[OB_JSON_DEEPEST];
} encoder;

static bool is_identifier(ob_text key) {
  for (size_t i = 0; i < key.size; i++)
    if (key.data[i] & 0x80 || !(isalnum((unsigned char)key.data[i]) || key.data[i] == '_'))
      return false;
  return key.size && key.size <= LONGEST_SHOWN_KEY && !isdigit((unsigned char)key.data[0]);
}

/* Raises, naming the value at `self->depth` as Lua would reach it. */
static _Noreturn void refuse(encoder *self, const char *problem) {
  ob_bytes path = {0};
  for (int i = 0; i < self->depth && i < MOST_SHOWN_LEVELS; i++) {
    const level *at = &self->path[i];
    char key[LONGEST_SHOWN_KEY];
    if (at->index) {
      ob_append_format(self->arena, &path, "[%lld]", at->index);
    } else if (is_identifier(at->key)) {
      ob_append_format(self->arena, &path, ".%.*s", OB_SHOW(at->key));
    } else {
      ob_append(self->arena, &path, OB_TEXT("["));
      ob_json_write_string(self->arena, &path, ob_utf8_repair(at->key, key, sizeof key));
      ob_append(self->arena, &path, OB_TEXT("]"));
    }
  }
  lua_pushfstring(self->L, "%s%s%s %s", self->name, ob_copy(self->arena, ob_bytes_text(&path)).data,
                  self->depth > MOST_SHOWN_LEVELS ? "..." : "", problem);
  ob_arena_free(self->arena);
  lua_error(self->L);
  __builtin_unreachable();
}

static void check_size(encoder *self, size_t coming) {
  if (self->out.count + coming <= OB_JSON_LARGEST && !self->arena->error->code) return;
  self->depth = 0;
  refuse(self, self->arena->error->code ? "cannot be encoded: out of memory"
                                        : "is larger than 4 MiB as JSON");
}

static inline void put(encoder *self, char byte) { ob_push(self->arena, &self->out, byte); }

static void put_text(encoder *self, ob_text text) { ob_append(self->arena, &self->out, text); }

static inline bool put_string(encoder *self, ob_text text) {
  if (self->out.count + text.size > OB_JSON_LARGEST) check_size(self, text.size);
  return ob_json_write_string(self->arena, &self->out, text);
}

/* Whether the value at `index` is `field` of a JSON library that the host has loaded. */
static bool is_marker(lua_State *L, int index, const char *library, const char *field) {
  int top = lua_gettop(L);
  bool same = lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE) == LUA_TTABLE &&
              lua_getfield(L, -1, library) == LUA_TTABLE &&
              lua_getfield(L, -1, field) != LUA_TNIL && lua_rawequal(L, index, -1);
  lua_settop(L, top);
  return same;
}

static bool is_cjson_marker(lua_State *L, int index, const char *field) {
  return is_marker(L, index, "cjson", field) || is_marker(L, index, "cjson.safe", field);
}

static bool has_metafield(lua_State *L, int index, const char *name) {
  if (luaL_getmetafield(L, index, name) == LUA_TNIL) return false;
  lua_pop(L, 1);
  return true;
}

typedef enum { BY_KEYS, AS_ARRAY, AS_NULL } shape;

/* For a table whose metatable is on top of the stack, which it pops. */
static shape shape_by_metatable(encoder *self, int index) {
  lua_State *L = self->L;
  int metatable = lua_gettop(L);
  lua_pushliteral(L, "__jsontype"); /* dkjson's, and ours */
  const char *type = lua_rawget(L, metatable) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
  shape found = type && strcmp(type, "array") == 0 ? AS_ARRAY : BY_KEYS;
  if (!type) {
    if (is_marker(L, index, "dkjson", "null")) found = AS_NULL;
    else if (is_cjson_marker(L, metatable, "array_mt") ||
             is_cjson_marker(L, metatable, "empty_array_mt"))
      found = AS_ARRAY;
    else if (has_metafield(L, index, "__pairs") || has_metafield(L, index, "__tojson"))
      refuse(self, "has __pairs or __tojson, which are not called: pass a plain table");
  }
  lua_settop(L, metatable - 1);
  return found;
}

static void put_value(encoder *self, int index);

static level *descend(encoder *self, int index) {
  const void *table = lua_topointer(self->L, index);
  if (self->depth == OB_JSON_DEEPEST) refuse(self, "is more than 200 levels deep");
  for (int i = 0; i < self->depth; i++)
    if (self->path[i].table == table) refuse(self, "is part of a cycle");
  self->path[self->depth] = (level){.table = table};
  return &self->path[self->depth++];
}

/* Raises about the key below the top of the stack, in the table that is being written. */
static _Noreturn void refuse_key(encoder *self) {
  self->depth--;
  if (lua_isinteger(self->L, -2) || lua_type(self->L, -2) == LUA_TSTRING)
    refuse(self, "is a mixed table: it has both array items and string keys");
  refuse(self, lua_pushfstring(self->L, "has a key that is a %s, and not a string",
                               lua_type(self->L, -2) == LUA_TNUMBER ? "float"
                                                                    : luaL_typename(self->L, -2)));
}

/* These two start with the table's first key and value on the stack. */
static void put_object(encoder *self, int index, level *at) {
  lua_State *L = self->L;
  char separator = '{';
  do {
    if (lua_type(L, index + 1) != LUA_TSTRING) refuse_key(self);
    at->key.data = lua_tolstring(L, index + 1, &at->key.size);
    put(self, separator);
    if (!put_string(self, at->key)) refuse(self, "has a key that is not valid UTF-8");
    put(self, ':');
    put_value(self, index + 2);
    lua_settop(L, index + 1);
    separator = ',';
  } while (lua_next(L, index));
  put(self, '}');
}

static void put_array(encoder *self, int index, level *at) {
  lua_State *L = self->L;
  lua_Integer count = 0, lowest = LUA_MAXINTEGER, highest = 0;
  do {
    if (!lua_isinteger(L, index + 1)) refuse_key(self);
    lua_Integer key = lua_tointeger(L, index + 1);
    lowest = key < lowest ? key : lowest;
    highest = key > highest ? key : highest;
    check_size(self, (size_t)++count);
    lua_settop(L, index + 1);
  } while (lua_next(L, index));
  if (lowest != 1 || highest != count) {
    self->depth--;
    refuse(self, "is a sparse table: an array's keys are 1 to n, with outbox.null for a gap");
  }
  for (at->index = 1; at->index <= count; at->index++) {
    put(self, at->index == 1 ? '[' : ',');
    lua_rawgeti(L, index, at->index);
    put_value(self, index + 1);
    lua_settop(L, index);
    check_size(self, 0);
  }
  put(self, ']');
}

static void put_table(encoder *self, int index) {
  lua_State *L = self->L;
  luaL_checkstack(L, 8, NULL);
  shape marked = lua_getmetatable(L, index) ? shape_by_metatable(self, index) : BY_KEYS;
  if (marked == AS_NULL) {
    put_text(self, OB_TEXT("null"));
    return;
  }
  level *at = descend(self, index);
  lua_pushnil(L);
  if (!lua_next(L, index)) put_text(self, marked == AS_ARRAY ? OB_TEXT("[]") : OB_TEXT("{}"));
  else if (marked == AS_ARRAY || lua_type(L, index + 1) != LUA_TSTRING) put_array(self, index, at);
  else put_object(self, index, at);
  self->depth--;
}

static void put_number(encoder *self, int index) {
  if (lua_isinteger(self->L, index)) {
    ob_json_write_integer(self->arena, &self->out, lua_tointeger(self->L, index));
    return;
  }
  double number = lua_tonumber(self->L, index);
  if (!isfinite(number))
    refuse(self, isnan(number) ? "is NaN, which JSON lacks" : "is infinite, which JSON lacks");
  ob_json_write_float(self->arena, &self->out, number);
}

static bool put_raw_json(encoder *self, int index) {
  const int *depth = luaL_testudata(self->L, index, OB_RAW_JSON_TYPE);
  if (!depth) return false;
  if (self->depth + *depth > OB_JSON_DEEPEST) refuse(self, "is more than 200 levels deep");
  lua_getiuservalue(self->L, index, 1);
  ob_text text = ob_lua_text(self->L, -1);
  check_size(self, text.size);
  put_text(self, text);
  lua_pop(self->L, 1);
  return true;
}

static bool put_special(encoder *self, int index) {
  lua_State *L = self->L;
  if (lua_islightuserdata(L, index) && !lua_touserdata(L, index)) put_text(self, OB_TEXT("null"));
  else if (is_cjson_marker(L, index, "empty_array")) put_text(self, OB_TEXT("[]"));
  else return put_raw_json(self, index);
  return true;
}

/* The value at `index` is on top of the stack. */
static void put_value(encoder *self, int index) {
  lua_State *L = self->L;
  ob_text text;
  switch (lua_type(L, index)) {
  case LUA_TSTRING:
    text.data = lua_tolstring(L, index, &text.size);
    if (!put_string(self, text)) refuse(self, "is not valid UTF-8");
    break;
  case LUA_TNUMBER: put_number(self, index); break;
  case LUA_TBOOLEAN:
    put_text(self, lua_toboolean(L, index) ? OB_TEXT("true") : OB_TEXT("false"));
    break;
  case LUA_TTABLE: put_table(self, index); break;
  default:
    if (!lua_isuserdata(L, index) || !put_special(self, index))
      refuse(self, lua_pushfstring(L, "is %s%s, which JSON cannot hold",
                                   lua_isnil(L, index) ? "" : "a ", luaL_typename(L, index)));
  }
}

ob_text ob_lua_encode(lua_State *L, int index, const char *name, ob_arena *arena) {
  encoder self; /* its path is left as it is, for speed */
  self.L = L;
  self.name = name;
  self.arena = arena;
  self.out = (ob_bytes){0};
  self.depth = 0;
  (void)ob_reserve(arena, &self.out, 4096);
  lua_pushvalue(L, index);
  put_value(&self, lua_gettop(L));
  lua_pop(L, 1);
  check_size(&self, 0);
  return ob_bytes_text(&self.out);
}

static int encode(lua_State *L) {
  const char *name = luaL_optstring(L, 2, "value");
  lua_settop(L, 2);
  ob_scratch *scratch = ob_lua_borrow_scratch(L);
  ob_lua_push_text(L, ob_lua_encode(L, 1, name, &scratch->arena));
  ob_lua_return_scratch(L, 3);
  return 1;
}

void ob_lua_wrap_json(lua_State *L, int depth) {
  *(int *)lua_newuserdatauv(L, sizeof depth, 1) = depth;
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, 1);
  luaL_setmetatable(L, OB_RAW_JSON_TYPE);
}

static int raw_json(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  lua_settop(L, 1);
  ob_scratch *scratch = ob_lua_borrow_scratch(L);
  int depth = ob_json_check(&scratch->arena, ob_lua_text(L, 1));
  if (depth < 0)
    lua_pushfstring(L, "outbox.json: the text is not valid JSON: %s", scratch->error.message);
  ob_lua_return_scratch(L, 2);
  if (depth < 0) return lua_error(L);
  lua_settop(L, 1);
  ob_lua_wrap_json(L, depth);
  return 1;
}

static int raw_json_text(lua_State *L) {
  luaL_checkudata(L, 1, OB_RAW_JSON_TYPE);
  lua_getiuservalue(L, 1, 1);
  return 1;
}

void ob_lua_open_encoder(lua_State *L) {
  luaL_newmetatable(L, OB_RAW_JSON_TYPE);
  lua_pushcfunction(L, raw_json_text);
  lua_setfield(L, -2, "__tostring");
  lua_pop(L, 1);

  static const luaL_Reg functions[] = {{"encode", encode}, {"json", raw_json}, {NULL, NULL}};
  lua_pushnil(L);
  luaL_setfuncs(L, functions, 1);
}
