/* The box as a userdata: opening, closing, its log and its clock. */
#include "bind/bind.h"

/* Created closed and then filled, so that there is never a box without an owner. */
typedef struct {
  ob_box *box;
  bool closed; /* a closed box is kept until its log has been read */
} handle;

ob_box *ob_lua_box(lua_State *L, int index) {
  const handle *self = luaL_checkudata(L, index, OB_BOX_TYPE);
  if (!self->box || self->closed) luaL_error(L, "the box is closed");
  return self->box;
}

static int open_box(lua_State *L) {
  luaL_checktype(L, 1, LUA_TLIGHTUSERDATA);
  luaL_checktype(L, 3, LUA_TTABLE);
  ob_box_options options = {
      .driver = lua_touserdata(L, 1),
      .store = {luaL_checkstring(L, 2), ob_lua_boolean_field(L, 3, "create")},
      .spool_dir = ob_lua_text_field(L, 3, "spool_dir").data,
      .retry = ob_lua_text_field(L, 3, "retry"),
      .flush_ms = ob_lua_integer_field(L, 3, "flush_ms", 0),
      .flush_events = ob_lua_integer_field(L, 3, "flush_events", 1),
      .lease_ms = ob_lua_integer_field(L, 3, "lease_ms", 0),
      .wait_ms = ob_lua_integer_field(L, 3, "wait_ms", 0),
      .spool_bytes = ob_lua_integer_field(L, 3, "spool_bytes", 0),
      .sync = ob_lua_boolean_field(L, 3, "sync"),
      .collects_log = ob_lua_boolean_field(L, 3, "collects_log"),
  };
  handle *self = lua_newuserdatauv(L, sizeof *self, 1);
  *self = (handle){0};
  luaL_setmetatable(L, OB_BOX_TYPE);
  options.courier = ob_lua_new_sender(L, 3);
  lua_setiuservalue(L, -2, 1); /* so it outlives the box's finalizer */

  ob_error error = {0};
  if (options.driver->abi != OB_STORE_ABI)
    ob_fail(&error, OB_FORMAT, "the rock outbox-%s was built for another release: install it again",
            options.driver->name);
  else self->box = ob_box_open(&options, &error);
  return self->box ? 1 : ob_lua_failure(L, &error);
}

static int close_box(lua_State *L) {
  handle *self = luaL_checkudata(L, 1, OB_BOX_TYPE);
  ob_error error = {0};
  self->closed = true;
  return ob_lua_result(L, !self->box || ob_box_close(self->box, &error), &error);
}

static int free_box(lua_State *L) {
  handle *self = luaL_checkudata(L, 1, OB_BOX_TYPE);
  if (self->box) ob_box_free(self->box);
  self->box = NULL;
  return 0;
}

/* The line is copied first, since pushing it may run a finalizer that reads the log too. */
static int next_log_line(lua_State *L) {
  const handle *self = luaL_checkudata(L, 1, OB_BOX_TYPE);
  if (!self->box || !self->box->setup.log.waiting) return 0;
  ob_arena *arena = &ob_lua_borrow_scratch(L)->arena;
  const ob_line *line = self->box ? ob_log_peek(&self->box->setup.log) : NULL;
  if (!line) return 0;
  const ob_text texts[] = {ob_text_of(ob_level_name(line->level)), ob_copy(arena, line->message),
                           ob_copy(arena, line->topic.subscription),
                           ob_copy(arena, line->topic.event_id)};
  if (arena->error->code) return 0; /* the line waits for the next call */
  ob_log_drop(&self->box->setup.log);
  for (size_t i = 0; i < OB_COUNT(texts); i++) {
    if (texts[i].size) ob_lua_push_text(L, texts[i]);
    else lua_pushnil(L);
  }
  ob_lua_return_scratch(L, -(int)OB_COUNT(texts) - 1);
  return OB_COUNT(texts);
}

static int say(lua_State *L) {
  static const char *const levels[] = {"info", "warn", "error", NULL};
  ob_say(&ob_lua_box(L, 1)->setup.log, (ob_level)luaL_checkoption(L, 2, NULL, levels), OB_NO_TOPIC,
         "%s", luaL_checkstring(L, 3));
  return 0;
}

static int move_clock(lua_State *L) {
  ob_lua_box(L, 1)->setup.clock.offset_ms += luaL_checkinteger(L, 2);
  return 0;
}

static int forks(lua_State *L) {
  lua_pushinteger(L, ob_lua_box(L, 1)->forks);
  return 1;
}

void ob_lua_open_box(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"close", close_box}, {"free", free_box},         {"next_log_line", next_log_line},
      {"say", say},         {"move_clock", move_clock}, {"forks", forks},
      {NULL, NULL},
  };
  luaL_newmetatable(L, OB_BOX_TYPE);
  lua_pushcfunction(L, free_box);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  lua_pushnil(L);
  luaL_setfuncs(L, methods, 1);
  ob_lua_add_emitting(L);
  ob_lua_add_delivering(L);
  ob_lua_add_looking(L);
  ob_lua_add_mending(L);
  ob_lua_add_signals(L);
  ob_lua_add_webhooks(L);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);

  lua_pushcfunction(L, open_box);
  lua_setfield(L, -2, "open");
}
