/* Calls that change subscriptions and deliveries. */
#include "engine/mend.h"

#include "bind/bind.h"
#include "engine/subscriptions.h"

static int end_change(lua_State *L, ob_call *call) {
  ob_lua_end_call(call, true);
  lua_pushboolean(L, true);
  return ob_lua_call_results(L, call, 1);
}

static int define(lua_State *L) {
  ob_text name = ob_lua_text(L, 2), definition = ob_lua_text(L, 3);
  ob_text previous = ob_lua_optional_text(L, 4);
  bool from_start = lua_toboolean(L, 5);
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_subscription_define(call.session, name, definition, previous, from_start, &call.error);
  return end_change(L, &call);
}

static int set_paused(lua_State *L) {
  ob_text name = ob_lua_text(L, 2);
  bool paused = lua_toboolean(L, 3);
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_subscription_pause(call.session, name, paused, &call.error);
  return end_change(L, &call);
}

static int unsubscribe(lua_State *L) {
  ob_text name = ob_lua_text(L, 2);
  int64_t discarded;
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_subscription_remove(call.session, name, &discarded, &call.error);
  ob_lua_end_call(&call, true);
  lua_pushinteger(L, discarded);
  return ob_lua_call_results(L, &call, 1);
}

/* One step of a long job. Its progress lives in a Lua table, which this brings up to date. */
static int step(lua_State *L) {
  enum { JOB = 2, FILTER, PROGRESS };
  enum { RETRY, DISCARD, REPLAY, CLEANUP };
  static const char *const jobs[] = {"retry", "discard", "replay", "cleanup", NULL};
  int job = luaL_checkoption(L, JOB, NULL, jobs);
  ob_filter filter = ob_lua_filter(L, FILTER);
  luaL_checktype(L, PROGRESS, LUA_TTABLE);
  ob_progress progress = {
      .cursor = ob_lua_integer_field(L, PROGRESS, "cursor", 0),
      .end = ob_lua_integer_field(L, PROGRESS, "last", 0),
      .count = ob_lua_integer_field(L, PROGRESS, "count", 0),
      .dry_run = ob_lua_boolean_field(L, PROGRESS, "dry_run"),
  };
  ob_call call;
  ob_lua_begin_call(L, &call);
  if (job == CLEANUP) ob_cleanup_step(call.session, filter.until, &progress, &call.error);
  else if (job == REPLAY) ob_replay_step(call.session, &filter, &progress, &call.error);
  else
    ob_mend_step(call.session, job == RETRY ? OB_RETRY_DEAD : OB_DISCARD_DEAD, &filter, &progress,
                 &call.error);
  ob_lua_end_call(&call, job == RETRY || job == REPLAY);

  lua_pushvalue(L, PROGRESS);
  ob_lua_set_integer(L, "cursor", progress.cursor);
  ob_lua_set_integer(L, "last", progress.end);
  ob_lua_set_integer(L, "count", progress.count);
  ob_lua_set_boolean(L, "done", progress.done);
  return ob_lua_call_results(L, &call, 1);
}

static int take_in(lua_State *L) {
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_take_in_all(call.session.store, call.session.setup, &call.error);
  return end_change(L, &call);
}

static int serve_host(lua_State *L) {
  enum { FIRST_ARGUMENT = 3, MOST_ARGUMENTS = 12 };
  const char *request = luaL_checkstring(L, 2);
  int count = lua_gettop(L) - FIRST_ARGUMENT + 1;
  ob_text arguments[MOST_ARGUMENTS], answer = {0};
  luaL_argcheck(L, count <= MOST_ARGUMENTS, FIRST_ARGUMENT + MOST_ARGUMENTS, "too many arguments");
  for (int i = 0; i < count; i++) arguments[i] = ob_lua_text(L, FIRST_ARGUMENT + i);

  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_store *store = call.session.store;
  if (!store->driver->serve_host) ob_fail(&call.error, OB_INVALID, "this store takes no requests");
  else if (ob_store_ready(store))
    answer = store->driver->serve_host(store, request, arguments, (size_t)count);
  ob_store_end(store, false, &call.error);
  if (ob_lua_end_call(&call, false)) ob_lua_push_text(L, answer);
  return ob_lua_call_results(L, &call, 1);
}

void ob_lua_add_mending(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"define", define}, {"set_paused", set_paused}, {"unsubscribe", unsubscribe},
      {"step", step},     {"serve_host", serve_host}, {"take_in", take_in},
      {NULL, NULL},
  };
  luaL_setfuncs(L, methods, 0);
}
