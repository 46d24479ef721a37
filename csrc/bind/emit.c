/* Checking an event's arguments, and putting it in the spool. */
#include "base/json_write.h"
#include "bind/hosts.h"

enum {
  BOX = 1,
  TYPE,
  AGGREGATE_TYPE,
  AGGREGATE_ID,
  PAYLOAD,
  TENANT,
  DEDUPE_KEY,
  DELAY_MS,
  SCRATCH
};

static ob_text check_name(lua_State *L, int index, const char *argument) {
  ob_text name = {0};
  const char *problem = NULL;
  if (lua_type(L, index) == LUA_TSTRING) name.data = lua_tolstring(L, index, &name.size);
  if (!name.data) {
    problem = lua_pushfstring(
        L, "must be a string%s, not %s", index == AGGREGATE_ID ? " or an integer" : "",
        lua_type(L, index) == LUA_TNUMBER && index == AGGREGATE_ID ? "a float"
                                                                   : luaL_typename(L, index));
  } else if (!name.size) {
    problem = "is empty";
  } else if (name.size > OB_LONGEST_NAME) {
    problem = "is longer than 255 bytes";
  } else if (ob_utf8_span(name) < name.size) {
    problem = "has a NUL or invalid UTF-8";
  }
  if (problem) {
    lua_pushfstring(L, "%s %s", argument, problem);
    lua_error(L);
  }
  return name;
}

/* A whole float counts as the integer it equals, since some drivers and decoders give ids so. */
static ob_text check_aggregate_id(lua_State *L, ob_arena *arena) {
  int is_whole = false;
  lua_Integer number = 0;
  if (lua_type(L, AGGREGATE_ID) == LUA_TNUMBER) number = lua_tointegerx(L, AGGREGATE_ID, &is_whole);
  if (!is_whole) return check_name(L, AGGREGATE_ID, "aggregate_id");
  ob_bytes digits = {0};
  ob_json_write_integer(arena, &digits, number);
  return ob_bytes_text(&digits);
}

/* Leaves its scratch at SCRATCH. */
static ob_event check_event(lua_State *L) {
  lua_settop(L, DELAY_MS);
  ob_arena *arena = &ob_lua_borrow_scratch(L)->arena;
  ob_event event = {.delay_ms = lua_tointeger(L, DELAY_MS)};
  event.type = check_name(L, TYPE, "event_type");
  event.aggregate_type = check_name(L, AGGREGATE_TYPE, "aggregate_type");
  event.aggregate_id = check_aggregate_id(L, arena);
  event.tenant = lua_isnil(L, TENANT) ? OB_TEXT("default") : check_name(L, TENANT, "tenant");
  event.payload = ob_lua_encode(L, PAYLOAD, "payload", arena);
  return event;
}

static int emit(lua_State *L) {
  ob_event event = check_event(L);
  ob_text dedupe_key = ob_lua_optional_text(L, DEDUPE_KEY);
  ob_box *box = ob_lua_box(L, BOX);
  ob_id id;
  ob_error error;
  error.code = OB_OK;
  ob_box_enter(box);
  ob_box_stamp(box, &event, dedupe_key, &id);
  bool accepted = ob_flusher_emit(&box->flusher, &event, dedupe_key.size > 0, &error);
  ob_box_leave(box);
  bool has_log = box->setup.log.waiting > 0;
  ob_lua_return_scratch(L, SCRATCH);
  if (!accepted) return ob_lua_failure(L, &error);
  ob_lua_push_text(L, event.id);
  lua_pushboolean(L, has_log);
  return 2;
}

/* The event as a host's transaction should insert it. */
static int prepare(lua_State *L) {
  ob_event event = check_event(L);
  ob_text dedupe_key = ob_lua_optional_text(L, DEDUPE_KEY);
  ob_box *box = ob_lua_box(L, BOX);
  ob_id id;
  ob_box_enter(box);
  ob_box_stamp(box, &event, dedupe_key, &id);
  ob_box_leave(box);
  const ob_text texts[] = {event.id,           event.tenant, event.type, event.aggregate_type,
                           event.aggregate_id, event.payload};
  for (size_t i = 0; i < OB_COUNT(texts); i++) ob_lua_push_text(L, texts[i]);
  lua_pushinteger(L, event.created_at);
  ob_lua_return_scratch(L, SCRATCH);
  return OB_COUNT(texts) + 1;
}

static int flush(lua_State *L) {
  ob_box *box = ob_lua_box(L, BOX);
  ob_error error = {0};
  ob_box_enter(box);
  bool flushed = ob_flusher_flush(&box->flusher, &error);
  ob_box_leave(box);
  return ob_lua_result(L, flushed, &error);
}

static int store_name(lua_State *L) {
  lua_pushstring(L, ob_lua_box(L, BOX)->setup.driver->name);
  return 1;
}

void ob_lua_add_emitting(lua_State *L) {
  static const luaL_Reg methods[] = {{"emit", emit},
                                     {"prepare", prepare},
                                     {"flush", flush},
                                     {"store_name", store_name},
                                     {NULL, NULL}};
  lua_pushnil(L);
  luaL_setfuncs(L, methods, 1);
  ob_lua_add_literals(L);
}
