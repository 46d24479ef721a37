/* What the files of the Lua binding share. The interface is annotated in lua/types/core.lua.
 *
 * A Lua error unwinds the C stack. So no Lua call that can fail is made inside a box, and whatever
 * is allocated meanwhile belongs to a userdata. Allocating in Lua can also run a finalizer, which
 * may call this module again, or close the very box. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "engine/box.h"

#define OB_BOX_TYPE "outbox.core.box"

/* box.c */
void ob_lua_open_box(lua_State *L);
/* Raises if it is closed. */
ob_box *ob_lua_box(lua_State *L, int index);

/* fields.c */

/* Pushes nil, the message and the code, and returns 3. */
int ob_lua_failure(lua_State *L, const ob_error *error);
/* Pushes true, or else the failure. */
int ob_lua_result(lua_State *L, bool succeeded, const ob_error *error);

static inline ob_text ob_lua_text(lua_State *L, int index) {
  ob_text text;
  text.data = luaL_checklstring(L, index, &text.size);
  return text;
}

static inline ob_text ob_lua_optional_text(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? (ob_text){0} : ob_lua_text(L, index);
}

static inline void ob_lua_push_text(lua_State *L, ob_text text) {
  lua_pushlstring(L, text.data, text.size);
}

/* These set a field of the table on top of the stack. */
void ob_lua_set_text(lua_State *L, const char *name, ob_text text);
void ob_lua_set_integer(lua_State *L, const char *name, int64_t integer);
void ob_lua_set_boolean(lua_State *L, const char *name, bool boolean);

/* These read a field of the table at `index`. The table keeps the text alive. */
ob_text ob_lua_text_field(lua_State *L, int index, const char *name);
int64_t ob_lua_integer_field(lua_State *L, int index, const char *name, int64_t otherwise);
bool ob_lua_boolean_field(lua_State *L, int index, const char *name);

/* scratch.c: memory that Lua owns. */
typedef struct {
  ob_arena arena;
  ob_error error;
} ob_scratch;

/* Pushes a new one. */
ob_scratch *ob_lua_new_scratch(lua_State *L);
/* Pushes the one that the running function keeps in its first upvalue, and leaves that empty, so
 * that a call made meanwhile gets another. */
ob_scratch *ob_lua_borrow_scratch(lua_State *L);
/* Empties the one at `index`, and puts it back. */
void ob_lua_return_scratch(lua_State *L, int index);

/* encode.c and decode.c. Both add their functions to the module on top of the stack. */
#define OB_ARRAY_TYPE "outbox.array"
#define OB_RAW_JSON_TYPE "outbox.json"

void ob_lua_open_encoder(lua_State *L);
void ob_lua_open_decoder(lua_State *L);
/* The value at `index` as JSON. It raises for one that is not JSON, naming the field from `name`.
 */
ob_text ob_lua_encode(lua_State *L, int index, const char *name, ob_arena *arena);
/* Replaces the checked JSON text on top of the stack with what outbox.json makes of it. */
void ob_lua_wrap_json(lua_State *L, int depth);

/* These add their methods to the table on top of the stack. */
void ob_lua_add_emitting(lua_State *L);
void ob_lua_add_delivering(lua_State *L);
void ob_lua_add_looking(lua_State *L);
void ob_lua_add_mending(lua_State *L);
void ob_lua_add_signals(lua_State *L);
void ob_lua_add_webhooks(lua_State *L);

/* webhook.c */

/* Adds its functions to the module on top of the stack. */
void ob_lua_open_webhooks(lua_State *L);
/* Pushes the userdata that the courier lives in, for the options of a box at that index. */
ob_courier ob_lua_new_sender(lua_State *L, int options);

/* session.c: a call on the box's own connection. */
typedef struct {
  ob_box *box;
  ob_scratch *results;
  ob_session session;
  ob_error error;
} ob_call;

/* Read all arguments first: no Lua call may be made until it has ended. */
void ob_lua_begin_call(lua_State *L, ob_call *call);
/* Returns whether it succeeded. `changed` lets the box's worker know at once. */
bool ob_lua_end_call(ob_call *call, bool changed);
/* Frees the results, which have been pushed by now. Returns `count`, or pushes the failure. */
int ob_lua_call_results(lua_State *L, ob_call *call, int count);

ob_filter ob_lua_filter(lua_State *L, int index);
/* Pushes a record as a table with the same fields. */
void ob_lua_push_record(lua_State *L, ob_table_id table, const void *record);
void ob_lua_push_records(lua_State *L, ob_table_id table, const void *records, size_t count);

#define ob_lua_set_records(L, name, table, list)                                                   \
  (ob_lua_push_records(L, table, (list).items, (list).count), lua_setfield(L, -2, name))
