/* What calls on the box's own connection share: their frame, their filters and their rows. */
#include "bind/bind.h"

void ob_lua_begin_call(lua_State *L, ob_call *call) {
  *call = (ob_call){.results = ob_lua_new_scratch(L)};
  call->box = ob_lua_box(L, 1);
  call->session = ob_box_begin_session(call->box);
}

bool ob_lua_end_call(ob_call *call, bool changed) {
  if (changed && call->box->worker) ob_worker_reconsider(call->box->worker);
  ob_arena results = ob_box_end_session(call->box);
  ob_arena_move(&call->results->arena, &results);
  return !call->error.code;
}

int ob_lua_call_results(lua_State *L, ob_call *call, int count) {
  ob_arena_free(&call->results->arena);
  return call->error.code ? ob_lua_failure(L, &call->error) : count;
}

ob_filter ob_lua_filter(lua_State *L, int index) {
  static const char *const statuses[] = {"any",      "pending", "failed", "delivered",
                                         "retrying", "dead",    NULL};
  luaL_checktype(L, index, LUA_TTABLE);
  lua_getfield(L, index, "status");
  ob_status status = (ob_status)luaL_checkoption(L, -1, "any", statuses);
  lua_pop(L, 1);
  return (ob_filter){
      .id = ob_lua_text_field(L, index, "id"),
      .subscription = ob_lua_text_field(L, index, "subscription"),
      .tenant = ob_lua_text_field(L, index, "tenant"),
      .aggregate_type = ob_lua_text_field(L, index, "aggregate_type"),
      .aggregate_id = ob_lua_text_field(L, index, "aggregate_id"),
      .type = ob_lua_text_field(L, index, "type"),
      .since = ob_lua_integer_field(L, index, "since", INT64_MIN),
      .until = ob_lua_integer_field(L, index, "before", INT64_MAX),
      .status = status,
  };
}

void ob_lua_push_record(lua_State *L, ob_table_id id, const void *record) {
  const ob_table *table = &ob_tables[id];
  lua_createtable(L, 0, (int)table->column_count);
  for (size_t i = 0; i < table->column_count; i++) {
    const ob_column *column = &table->columns[i];
    if (column->is_text) ob_lua_set_text(L, column->name, ob_text_in(record, column));
    else ob_lua_set_integer(L, column->name, ob_integer_in(record, column));
  }
}

void ob_lua_push_records(lua_State *L, ob_table_id id, const void *records, size_t count) {
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    ob_lua_push_record(L, id, ob_record_at(&ob_tables[id], records, i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}
