/* A MongoDB client for the specs, which stands for any other program.
 *
 *   local client <close> = require("spec.mongodb.client")(url)
 *   client:run(database, json)  the reply as JSON, or nil and a message
 *   client:begin(), client:commit(), client:abort() */
#include <lauxlib.h>
#include <mongoc/mongoc.h>

#define TYPE "spec.mongodb.client"

typedef struct {
  mongoc_client_t *client;
  mongoc_client_session_t *session; /* from the first transaction on */
} connection;

static connection *check_open(lua_State *L) {
  connection *self = luaL_checkudata(L, 1, TYPE);
  luaL_argcheck(L, self->client, 1, "closed");
  return self;
}

static int result(lua_State *L, bool done, const bson_error_t *error) {
  lua_pushboolean(L, done);
  if (!done) lua_pushstring(L, error->message);
  return done ? 1 : 2;
}

static int run(lua_State *L) {
  connection *self = check_open(L);
  const char *database = luaL_checkstring(L, 2), *json = luaL_checkstring(L, 3);
  bson_error_t error;
  bson_t options = BSON_INITIALIZER, reply;
  bson_t *command = bson_new_from_json((const uint8_t *)json, -1, &error);
  if (!command) return result(L, false, &error);
  if (self->session) (void)mongoc_client_session_append(self->session, &options, NULL);
  bool done = mongoc_client_command_with_opts(self->client, database, command, NULL, &options,
                                              &reply, &error);
  char *text = bson_as_relaxed_extended_json(&reply, NULL);
  lua_pushstring(L, text);
  bson_free(text);
  bson_destroy(&reply);
  bson_destroy(&options);
  bson_destroy(command);
  return done ? 1 : result(L, false, &error);
}

static int begin(lua_State *L) {
  connection *self = check_open(L);
  bson_error_t error;
  if (!self->session) self->session = mongoc_client_start_session(self->client, NULL, &error);
  return result(
      L, self->session && mongoc_client_session_start_transaction(self->session, NULL, &error),
      &error);
}

static int commit(lua_State *L) {
  bson_error_t error;
  return result(L, mongoc_client_session_commit_transaction(check_open(L)->session, NULL, &error),
                &error);
}

static int abort_transaction(lua_State *L) {
  bson_error_t error;
  return result(L, mongoc_client_session_abort_transaction(check_open(L)->session, &error), &error);
}

static int close_connection(lua_State *L) {
  connection *self = luaL_checkudata(L, 1, TYPE);
  mongoc_client_session_destroy(self->session);
  if (self->client) mongoc_client_reset(self->client); /* or it would log in to end its sessions */
  mongoc_client_destroy(self->client);
  *self = (connection){0};
  return 0;
}

static int open_connection(lua_State *L) {
  const char *url = luaL_checkstring(L, 1);
  connection *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (connection){mongoc_client_new(url)};
  luaL_setmetatable(L, TYPE);
  luaL_argcheck(L, self->client, 1, "not a MongoDB URL");
  return 1;
}

int luaopen_spec_mongodb_client(lua_State *L);

int luaopen_spec_mongodb_client(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"run", run},
      {"begin", begin},
      {"commit", commit},
      {"abort", abort_transaction},
      {"close", close_connection},
      {"__close", close_connection},
      {"__gc", close_connection},
      {NULL, NULL},
  };
  mongoc_init();
  luaL_newmetatable(L, TYPE);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pushcfunction(L, open_connection);
  return 1;
}
