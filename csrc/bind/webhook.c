/* Webhooks: a box's sender, checking and trying endpoints, and signatures. */
#include <openssl/crypto.h>
#include <unistd.h>

#include "bind/bind.h"
#include "webhook/endpoint.h"
#include "webhook/sender.h"
#include "webhook/trial.h"

/* All that the sender points to lies behind it. It needs no finalizer, since its box stops it. */
typedef struct {
  ob_sender sender;
  ob_network allowed[];
} sender_memory;

static bool read_network(lua_State *L, int index, ob_network *network) {
  return ob_network_parse(ob_lua_text(L, index), network);
}

ob_courier ob_lua_new_sender(lua_State *L, int options) {
  ob_text ca_file = ob_lua_text_field(L, options, "ca_file");
  size_t count = lua_getfield(L, options, "allow_networks") == LUA_TTABLE ? lua_rawlen(L, -1) : 0;
  size_t size = sizeof(sender_memory) + count * sizeof(ob_network) + ca_file.size + 1;
  sender_memory *self = memset(lua_newuserdatauv(L, size, 0), 0, size);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    luaL_argcheck(L, read_network(L, -1, &self->allowed[i]), options, "not a network");
    lua_pop(L, 1);
  }
  lua_remove(L, -2);
  char *cursor = (char *)(self->allowed + count);
  const char *path = ca_file.size ? ob_text_place(&cursor, ca_file).data : NULL;
  return ob_sender_init(&self->sender, (ob_guard){self->allowed, count}, path);
}

static const ob_reach *reach_of(lua_State *L) {
  return &((const ob_sender *)ob_lua_box(L, 1)->setup.courier.self)->reach;
}

/* Returns the `count` values on top of the stack, or else the failure. */
static int results(lua_State *L, ob_scratch *scratch, int count) {
  ob_arena_free(&scratch->arena);
  return scratch->error.code ? ob_lua_failure(L, &scratch->error) : count;
}

static int text_result(lua_State *L, ob_scratch *scratch, ob_text text) {
  ob_lua_push_text(L, text);
  return results(L, scratch, 1);
}

static int is_network(lua_State *L) {
  lua_pushboolean(L, read_network(L, 1, &(ob_network){0}));
  return 1;
}

static int working_directory(lua_State *L) {
  char path[PATH_MAX];
  if (!getcwd(path, sizeof path)) return luaL_fileresult(L, false, NULL);
  lua_pushstring(L, path);
  return 1;
}

static int refusal(lua_State *L) {
  ob_network network;
  luaL_argcheck(L, read_network(L, 2, &network), 2, "not an address");
  lua_pushstring(L, ob_guard_refusal(&reach_of(L)->guard, network.address));
  return 1;
}

static int resolve(lua_State *L) {
  const char *host = luaL_checkstring(L, 1);
  ob_scratch *scratch = ob_lua_new_scratch(L);
  ob_texts addresses = ob_trial_resolve(&scratch->arena, host);
  lua_newtable(L);
  OB_EACH(address, addresses) {
    ob_lua_push_text(L, *address);
    lua_rawseti(L, -2, address - addresses.items + 1);
  }
  return results(L, scratch, 1);
}

static int read_endpoint(lua_State *L) {
  ob_text definition = ob_lua_text(L, 1);
  ob_scratch *scratch = ob_lua_new_scratch(L);
  ob_endpoint endpoint;
  if (ob_endpoint_read(&scratch->arena, definition, &endpoint)) {
    lua_newtable(L);
    ob_lua_set_text(L, "url", endpoint.url.shown);
    ob_lua_set_text(L, "host", endpoint.url.host);
  }
  return results(L, scratch, 1);
}

/* Outside the box, so that another thread's fork does not wait for it. */
static int send_test(lua_State *L) {
  ob_subscription row = {.name = ob_lua_text(L, 2), .definition = ob_lua_text(L, 3)};
  ob_text tenant = ob_lua_text(L, 4);
  ob_scratch *scratch = ob_lua_new_scratch(L);
  ob_trial trial = ob_trial_send(&scratch->arena, reach_of(L), &row, tenant);
  const ob_outcome *outcome = &trial.outcome;
  lua_newtable(L);
  ob_lua_set_boolean(L, "ok", outcome->result == OB_DELIVERED);
  ob_lua_set_boolean(L, "blocked", outcome->result == OB_UNREACHABLE);
  ob_lua_set_text(L, "id", trial.id);
  ob_lua_set_integer(L, "duration_ms", trial.duration_ms);
  ob_lua_set_text(L, "reply", outcome->detail);
  if (outcome->http_status) ob_lua_set_integer(L, "status", outcome->http_status);
  if (outcome->error.size) ob_lua_set_text(L, "error", outcome->error);
  return results(L, scratch, 1);
}

static int new_secret(lua_State *L) {
  ob_scratch *scratch = ob_lua_new_scratch(L);
  return text_result(L, scratch, ob_new_secret(&scratch->arena));
}

static int sign(lua_State *L) {
  ob_webhook_format format = (ob_webhook_format)luaL_checkoption(L, 1, NULL, ob_format_names);
  ob_text secret = ob_lua_text(L, 2);
  ob_signed content = {ob_lua_text(L, 3), ob_lua_text(L, 4), ob_lua_text(L, 5)};
  ob_scratch *scratch = ob_lua_new_scratch(L);
  ob_text key = ob_key_of(&scratch->arena, format, secret);
  ob_signer signer = {0};
  ob_bytes signature = {0};
  if (key.size) ob_append_signature(&scratch->arena, &signature, &signer, format, key, content);
  ob_signer_free(&signer);
  return text_result(L, scratch, ob_bytes_text(&signature));
}

static int equal_in_constant_time(lua_State *L) {
  ob_text a = ob_lua_text(L, 1), b = ob_lua_text(L, 2);
  lua_pushboolean(L, a.size == b.size && !CRYPTO_memcmp(a.data, b.data, a.size));
  return 1;
}

void ob_lua_add_webhooks(lua_State *L) {
  static const luaL_Reg methods[] = {{"refusal", refusal}, {"send_test", send_test}, {NULL, NULL}};
  luaL_setfuncs(L, methods, 0);
}

void ob_lua_open_webhooks(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"is_network", is_network},
      {"working_directory", working_directory},
      {"resolve", resolve},
      {"read_endpoint", read_endpoint},
      {"new_secret", new_secret},
      {"sign", sign},
      {"equal_in_constant_time", equal_in_constant_time},
      {NULL, NULL},
  };
  luaL_setfuncs(L, functions, 0);
}
