/* The worker, as Lua's delivery loop drives it. C never calls a handler, so handlers may yield. */
#include "bind/hosts.h"

/* Enters the box, which the caller leaves. NULL if no worker can be made. */
static ob_worker *enter_worker(ob_box *box, ob_error *error) {
  ob_box_enter(box);
  return ob_box_worker(box, error);
}

static int leave(lua_State *L, ob_box *box, bool succeeded, const ob_error *error) {
  ob_box_leave(box);
  return ob_lua_result(L, succeeded, error);
}

static int offer(lua_State *L) {
  static const char *const roles[] = {"none", "handler", "map", NULL};
  ob_text name = ob_lua_text(L, 2);
  int role = luaL_checkoption(L, 3, "none", roles);
  ob_box *box = ob_lua_box(L, 1);
  ob_error error = {0};
  ob_worker *worker = enter_worker(box, &error);
  return leave(L, box,
               worker && ob_worker_offer(worker, name, OB_HANDLER, role == 1, &error) &&
                   ob_worker_offer(worker, name, OB_MAPPED_WEBHOOK, role == 2, &error),
               &error);
}

static int serve(lua_State *L) {
  int64_t poll_ms = luaL_optinteger(L, 2, 0);
  ob_box *box = ob_lua_box(L, 1);
  ob_error error = {0};
  ob_worker *worker = enter_worker(box, &error);
  return leave(L, box, worker && ob_worker_serve(worker, poll_ms, &error), &error);
}

static int is_serving(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  lua_pushboolean(L, box->worker && ob_worker_is_serving(box->worker));
  ob_box_leave(box);
  return 1;
}

static int stop(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  if (box->worker) ob_worker_stop(box->worker);
  ob_box_leave(box);
  return 0;
}

static int begin_batch(lua_State *L) {
  int64_t limit = luaL_checkinteger(L, 2);
  ob_box *box = ob_lua_box(L, 1);
  ob_error error = {0};
  ob_worker *worker = enter_worker(box, &error);
  return leave(L, box, worker && ob_worker_begin_batch(worker, limit, &error), &error);
}

static int end_batch(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  ob_tally tally = box->worker ? ob_worker_end_batch(box->worker) : (ob_tally){0};
  ob_box_leave(box);
  lua_pushinteger(L, tally.delivered);
  lua_pushinteger(L, tally.failed);
  return 2;
}

static int reconsider(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  if (box->worker) ob_worker_reconsider(box->worker);
  ob_box_leave(box);
  return 0;
}

static int advance(lua_State *L) {
  int64_t longest_wait_ms = luaL_checkinteger(L, 2);
  ob_box *box = ob_lua_box(L, 1);
  ob_error error = {0};
  bool done = true;
  ob_box_enter(box);
  bool advanced = !box->worker || ob_worker_advance(box->worker, longest_wait_ms, &done, &error);
  ob_box_leave(box);
  if (!advanced) return ob_lua_failure(L, &error);
  lua_pushstring(L, done ? "done" : "more");
  return 1;
}

static int attend(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  int64_t idle_ms = box->worker ? ob_worker_attend(box->worker, lua_toboolean(L, 2)) : -1;
  ob_box_leave(box);
  lua_pushinteger(L, idle_ms);
  return 1;
}

static int pollfd(lua_State *L) {
  ob_box *box = ob_lua_box(L, 1);
  ob_error error = {0};
  const ob_worker *worker = enter_worker(box, &error);
  ob_box_leave(box);
  if (!worker) return ob_lua_failure(L, &error);
  lua_pushinteger(L, box->bell);
  return 1;
}

/* Outside the box, so that another thread's fork does not wait for it. */
static int await(lua_State *L) {
  ob_wait_readable(ob_lua_box(L, 1)->bell, -1, luaL_checkinteger(L, 2));
  return 0;
}

static int ring(lua_State *L) {
  ob_bell_ring(ob_lua_box(L, 1)->bell);
  return 0;
}

/* The names of an event's fields are upvalues, which spares a lookup for each. */
static const char *const fields[] = {"id",     "type", "aggregate_type", "aggregate_id",
                                     "tenant", "json", "created_at",     "attempt"};
enum { FIRST_FIELD_UPVALUE = 2, TEXT_FIELDS = 6, METATABLE = 2 };

/* The delivery is copied first, since building its event may run a finalizer that closes the box.
 */
static int take(lua_State *L) {
  lua_settop(L, METATABLE);
  ob_arena *arena = &ob_lua_borrow_scratch(L)->arena;
  ob_box *box = ob_lua_box(L, 1);
  ob_text texts[TEXT_FIELDS + 1];
  int64_t numbers[2], ticket = 0;
  ob_kind kind = OB_HANDLER;
  ob_box_enter(box);
  const ob_delivery *delivery = box->worker ? ob_worker_take(box->worker, &kind) : NULL;
  if (delivery) {
    const ob_event *event = &delivery->event;
    const ob_text sources[] = {
        event->id,     event->type,    event->aggregate_type,       event->aggregate_id,
        event->tenant, event->payload, delivery->subscription->name};
    for (size_t i = 0; i < OB_COUNT(texts); i++) texts[i] = ob_copy(arena, sources[i]);
    numbers[0] = event->created_at;
    numbers[1] = delivery->attempt;
    ticket = delivery->ticket;
    if (arena->error->code)
      ob_worker_finish(box->worker, ticket,
                       &(ob_outcome){OB_UNREACHABLE, OB_TEXT("this worker is out of memory")});
  }
  ob_box_leave(box);
  if (!delivery || arena->error->code) {
    ob_lua_return_scratch(L, METATABLE + 1);
    return 0;
  }

  lua_pushinteger(L, ticket);
  ob_lua_push_text(L, texts[TEXT_FIELDS]);
  lua_createtable(L, 0, OB_COUNT(fields) + 1); /* and the payload */
  for (int i = 0; i < (int)OB_COUNT(fields); i++) {
    lua_pushvalue(L, lua_upvalueindex(FIRST_FIELD_UPVALUE + i));
    if (i < TEXT_FIELDS) ob_lua_push_text(L, texts[i]);
    else lua_pushinteger(L, numbers[i - TEXT_FIELDS]);
    lua_rawset(L, -3);
  }
  lua_pushvalue(L, METATABLE);
  lua_setmetatable(L, -2);
  lua_pushboolean(L, kind == OB_MAPPED_WEBHOOK);
  ob_lua_return_scratch(L, METATABLE + 1);
  return 4;
}

static int finish(lua_State *L) {
  int64_t ticket = luaL_checkinteger(L, 2);
  ob_outcome outcome = {OB_DELIVERED};
  if (lua_istable(L, 3)) {
    outcome = (ob_outcome){
        .result = ob_lua_boolean_field(L, 3, "permanent") ? OB_GAVE_UP : OB_FAILED,
        .error = ob_lua_text_field(L, 3, "message"),
        .detail = ob_lua_text_field(L, 3, "traceback"),
        .wait_ms = ob_lua_integer_field(L, 3, "wait_ms", -1),
    };
    outcome.has_wait = outcome.wait_ms >= 0;
  }
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  if (box->worker) ob_worker_finish(box->worker, ticket, &outcome);
  ob_box_leave(box);
  return 0;
}

static int forward(lua_State *L) {
  int64_t ticket = luaL_checkinteger(L, 2);
  ob_text data = ob_lua_text(L, 3);
  ob_box *box = ob_lua_box(L, 1);
  ob_box_enter(box);
  if (box->worker) ob_worker_forward(box->worker, ticket, data);
  ob_box_leave(box);
  return 0;
}

void ob_lua_add_delivering(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"offer", offer},
      {"serve", serve},
      {"stop", stop},
      {"begin_batch", begin_batch},
      {"end_batch", end_batch},
      {"advance", advance},
      {"attend", attend},
      {"pollfd", pollfd},
      {"await", await},
      {"ring", ring},
      {"finish", finish},
      {"forward", forward},
      {"reconsider", reconsider},
      {"is_serving", is_serving},
      {NULL, NULL},
  };
  luaL_setfuncs(L, methods, 0);
  lua_pushnil(L);
  for (size_t i = 0; i < OB_COUNT(fields); i++) lua_pushstring(L, fields[i]);
  lua_pushcclosure(L, take, 1 + OB_COUNT(fields));
  lua_setfield(L, -2, "take");
  ob_lua_add_polling(L);
}
