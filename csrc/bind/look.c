/* Calls that only read. They return rows, which Lua shapes for users. */
#include "bind/bind.h"
#include "engine/census.h"
#include "engine/search.h"
#include "engine/subscriptions.h"

static void push_history(lua_State *L, const ob_history *history) {
  lua_createtable(L, (int)history->intervals.count, 0);
  OB_EACH(interval, history->intervals) {
    lua_createtable(L, 0, 4);
    ob_lua_set_integer(L, "at", interval->at);
    ob_lua_set_integer(L, "delivered", interval->delivered);
    ob_lua_set_integer(L, "failed", interval->failed);
    ob_lua_set_integer(L, "backlog", interval->backlog);
    lua_rawseti(L, -2, interval - history->intervals.items + 1);
  }
}

static void push_census(lua_State *L, const ob_census *census) {
  lua_newtable(L);
  ob_lua_set_integer(L, "pending", census->pending);
  ob_lua_set_integer(L, "delivered", census->delivered);
  ob_lua_set_integer(L, "failed", census->failed);
  ob_lua_set_integer(L, "buffered", census->buffered);
  ob_lua_set_integer(L, "intake", census->intake);
  ob_lua_set_integer(L, "oldest_at", census->oldest_at);
  ob_lua_set_integer(L, "head", census->head);
  ob_lua_set_integer(L, "now", census->now);
  ob_lua_set_integer(L, "steady_now", census->steady_now);
  ob_lua_set_records(L, "lanes", OB_LANES, census->lanes);
  push_history(L, &census->history);
  lua_setfield(L, -2, "history");
  lua_newtable(L);
  OB_EACH(share, census->shares) {
    ob_lua_push_record(L, OB_SUBSCRIPTIONS, &share->subscription);
    ob_lua_set_integer(L, "backlog", share->backlog);
    ob_lua_set_integer(L, "dead", share->dead);
    ob_lua_set_integer(L, "oldest_at", share->oldest_at);
    lua_pushnumber(L, share->rate);
    lua_setfield(L, -2, "rate");
    lua_rawseti(L, -2, share - census->shares.items + 1);
  }
  lua_setfield(L, -2, "subscriptions");
}

static int census(lua_State *L) {
  ob_text tenant = ob_lua_optional_text(L, 2);
  ob_census result = {.by_subscription = lua_toboolean(L, 3),
                      .minutes = luaL_optinteger(L, 4, 0),
                      .history_of = ob_lua_optional_text(L, 5)};
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_take_census(call.session, tenant, &result, &call.error);
  if (ob_lua_end_call(&call, false)) push_census(L, &result);
  return ob_lua_call_results(L, &call, 1);
}

static void push_dossier(lua_State *L, const ob_dossier *dossier, const ob_progress *progress) {
  lua_newtable(L);
  ob_lua_set_integer(L, "cursor", progress->cursor);
  ob_lua_set_boolean(L, "done", progress->done);
  ob_lua_set_integer(L, "routed", dossier->routed);
  ob_lua_set_integer(L, "now", dossier->now);
  ob_lua_set_integer(L, "steady_now", dossier->steady_now);
  ob_lua_set_records(L, "events", OB_EVENTS, dossier->events);
  ob_lua_set_records(L, "queue", OB_QUEUE, dossier->queue);
  ob_lua_set_records(L, "retries", OB_RETRIES, dossier->retries);
  ob_lua_set_records(L, "receipts", OB_RECEIPTS, dossier->receipts);
  ob_lua_set_records(L, "attempts", OB_ATTEMPTS, dossier->attempts);
  ob_lua_set_records(L, "subscriptions", OB_SUBSCRIPTIONS, dossier->subscriptions);
}

static int search(lua_State *L) {
  luaL_checktype(L, 3, LUA_TTABLE);
  ob_search request = {
      .filter = ob_lua_filter(L, 2),
      .ascending = ob_lua_boolean_field(L, 3, "ascending"),
      .dead_letters = ob_lua_boolean_field(L, 3, "dead_letters"),
      .limit = ob_lua_integer_field(L, 3, "limit", 1),
      .scan = ob_lua_integer_field(L, 3, "scan", INT64_MAX),
      .progress.cursor = ob_lua_integer_field(L, 3, "cursor", 0),
  };
  ob_dossier dossier;
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_search_events(call.session, &request, &dossier, &call.error);
  if (ob_lua_end_call(&call, false)) push_dossier(L, &dossier, &request.progress);
  return ob_lua_call_results(L, &call, 1);
}

static int spools(lua_State *L) {
  ob_spool_reports reports = {0};
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_report_spools(call.session, &reports, &call.error);
  ob_lua_end_call(&call, false);
  lua_newtable(L);
  OB_EACH(report, reports) {
    lua_newtable(L);
    ob_lua_set_text(L, "path", report->path);
    ob_lua_set_integer(L, "events", report->events);
    ob_lua_set_boolean(L, "orphaned", report->orphaned);
    ob_lua_set_boolean(L, "foreign", report->foreign);
    if (report->problem.size) ob_lua_set_text(L, "problem", report->problem);
    lua_rawseti(L, -2, report - reports.items + 1);
  }
  return ob_lua_call_results(L, &call, 1);
}

static int subscription(lua_State *L) {
  ob_text name = ob_lua_text(L, 2);
  ob_subscription row;
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_subscription_read(call.session, name, &row, &call.error);
  if (ob_lua_end_call(&call, false)) ob_lua_push_record(L, OB_SUBSCRIPTIONS, &row);
  return ob_lua_call_results(L, &call, 1);
}

static ob_text copy_or_empty(ob_arena *arena, const char *string) {
  return ob_copy(arena, ob_text_of(string ? string : ""));
}

static int about(lua_State *L) {
  ob_call call;
  ob_lua_begin_call(L, &call);
  ob_store *store = call.session.store;
  ob_store_begin(store, OB_GLANCE, OB_REDOABLE);
  const char *name = store->driver->name;
  ob_text file = copy_or_empty(call.session.arena, store->file);
  ob_text database = copy_or_empty(call.session.arena, store->database);
  ob_text spool_dir = copy_or_empty(call.session.arena, call.session.setup->spool_dir);
  ob_overview overview = store->overview;
  bool shares_file = store->shares_file;
  ob_store_end(store, false, &call.error);
  ob_lua_end_call(&call, false);

  lua_newtable(L);
  ob_lua_set_text(L, "store", ob_text_of(name));
  if (file.size) ob_lua_set_text(L, "file", file);
  if (database.size) ob_lua_set_text(L, "database", database);
  ob_lua_set_text(L, "spool_dir", spool_dir);
  ob_lua_set_integer(L, "format", OB_FORMAT_VERSION);
  ob_lua_set_integer(L, "identity", overview.state.identity);
  ob_lua_set_integer(L, "head", overview.head);
  ob_lua_set_boolean(L, "shares_file", shares_file);
  return ob_lua_call_results(L, &call, 1);
}

void ob_lua_add_looking(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"census", census}, {"search", search}, {"spools", spools}, {"subscription", subscription},
      {"about", about},   {NULL, NULL},
  };
  luaL_setfuncs(L, methods, 0);
}
