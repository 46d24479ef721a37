/* A thread with a Lua state of its own, which runs lua/outbox/poller.lua until it is stopped.
 *
 * A fork leaves that state in the middle of anything, so the child never touches its copy: a new
 * thread builds another. It waits a moment first, since most children only go on to exec. */
#include <lualib.h>
#include <unistd.h>

#include "bind/hosts.h"

#define POLLER_TYPE "outbox.core.poller"

enum { GRACE_AFTER_FORK_MS = 200, RETRY_MS = 1000, EXIT_PATIENCE_MS = 200 };

typedef struct poller {
  ob_thread thread;
  lua_State *state; /* with the function to run on top; the thread's once that has started */
  ob_log *log;      /* the host's box's, which outlives the thread */
  /* Strings of the host's state, which this userdata keeps alive. */
  const char *path, *cpath, *settings;
  atomic_bool is_resting, must_rest;
  LIST_ENTRY(poller) link;
} poller;

static LIST_HEAD(, poller) running_pollers = LIST_HEAD_INITIALIZER(running_pollers);
static pthread_mutex_t running_pollers_lock = PTHREAD_MUTEX_INITIALIZER;

static poller *own_poller(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* Waits for a descriptor or that many seconds. Returns whether to go on. */
static int await_work(lua_State *L) {
  poller *self = own_poller(L);
  int descriptor = (int)luaL_checkinteger(L, 1);
  int64_t wait_ms = (int64_t)(luaL_checknumber(L, 2) * 1000);
  do {
    self->is_resting = true;
    ob_wait_readable(self->thread.bell, descriptor, wait_ms);
    self->is_resting = false;
    descriptor = -1;
    wait_ms = OB_NEVER;
  } while (self->must_rest && !self->thread.stopping);
  lua_pushboolean(L, !self->thread.stopping);
  return 1;
}

static int say(lua_State *L) {
  ob_topic topic = {ob_lua_optional_text(L, 3), ob_lua_optional_text(L, 4)};
  static const char *const levels[] = {"info", "warn", "error", NULL};
  ob_say(own_poller(L)->log, (ob_level)luaL_checkoption(L, 1, NULL, levels), topic, "%s",
         luaL_checkstring(L, 2));
  return 0;
}

/* Returns what poller.lua does: the names that it serves, and the function to run. */
static int load_poller(lua_State *L) {
  poller *self = lua_touserdata(L, 1);
  luaL_openlibs(L);
  lua_getglobal(L, "package");
  ob_lua_set_text(L, "path", ob_text_of(self->path));
  ob_lua_set_text(L, "cpath", ob_text_of(self->cpath));
  lua_getglobal(L, "require");
  lua_pushliteral(L, "outbox.poller");
  lua_call(L, 1, 1);
  lua_pushstring(L, self->settings);
  lua_pushlightuserdata(L, self);
  lua_pushcclosure(L, await_work, 1);
  lua_pushlightuserdata(L, self);
  lua_pushcclosure(L, say, 1);
  lua_call(L, 3, 2);
  return 2;
}

static const char *reason_on_top(lua_State *L) {
  return lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an error without a message";
}

static void close_state(poller *self) {
  if (self->state) lua_close(self->state);
  self->state = NULL;
}

static bool open_state(poller *self, ob_error *error) {
  self->state = luaL_newstate();
  if (!self->state) return ob_fail_memory(error);
  lua_pushcfunction(self->state, load_poller);
  lua_pushlightuserdata(self->state, self);
  if (lua_pcall(self->state, 1, 2, 0) == LUA_OK) return true;
  ob_fail(error, OB_INVALID, "%s", reason_on_top(self->state));
  close_state(self);
  return false;
}

static void run(void *owner) {
  poller *self = owner;
  bool reported = false;
  for (int64_t pause_ms = GRACE_AFTER_FORK_MS; !self->thread.stopping; pause_ms = RETRY_MS) {
    ob_error error = {0};
    if (!self->state) ob_wait_readable(self->thread.bell, -1, pause_ms);
    if (self->thread.stopping) break;
    if (self->state || open_state(self, &error)) {
      if (lua_pcall(self->state, 0, 0, 0) == LUA_OK) break;
      ob_fail(&error, OB_IO, "%s", reason_on_top(self->state));
      close_state(self);
    }
    if (!reported)
      ob_say(self->log, OB_ERROR, OB_NO_TOPIC, "polling failed, and will be tried again: %s",
             error.message);
    reported = true;
  }
  close_state(self);
}

static void lock_pollers(void) { pthread_mutex_lock(&running_pollers_lock); }
static void unlock_pollers(void) { pthread_mutex_unlock(&running_pollers_lock); }

/* If a handler forked, its thread is the one that lives on. */
static void restart_in_child(void) {
  poller *self;
  LIST_FOREACH(self, &running_pollers, link) {
    if (pthread_equal(self->thread.handle, pthread_self())) continue;
    ob_error error = {0};
    close(self->thread.bell);
    self->state = NULL;
    if (!ob_thread_init(&self->thread, run, self, &error) ||
        !ob_thread_start(&self->thread, &error))
      ob_say(self->log, OB_ERROR, OB_NO_TOPIC, "polling ended at a fork: %s", error.message);
  }
  unlock_pollers();
}

/* Another step would restart the threads that its box parks at exit, under libraries that are being
 * torn down. A slow handler does not hold the exit up. */
static void rest_at_exit(void) {
  if (pthread_mutex_trylock(&running_pollers_lock) != 0) return;
  int64_t deadline = ob_steady_ms() + EXIT_PATIENCE_MS;
  poller *self;
  LIST_FOREACH(self, &running_pollers, link) {
    self->must_rest = true;
    while (!self->is_resting && ob_steady_ms() < deadline) ob_sleep_us(1000);
  }
  unlock_pollers();
}

static void watch_process(void) {
  pthread_atfork(lock_pollers, unlock_pollers, restart_in_child);
  atexit(rest_at_exit);
}

static int start(lua_State *L) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_process);
  poller *self = luaL_checkudata(L, 1, POLLER_TYPE);
  ob_error error = {0};
  lock_pollers();
  bool started =
      ob_thread_init(&self->thread, run, self, &error) && ob_thread_start(&self->thread, &error);
  if (started) LIST_INSERT_HEAD(&running_pollers, self, link);
  unlock_pollers();
  return ob_lua_result(L, started, &error);
}

/* Waits for the handler that is running, if any. */
static int stop(lua_State *L) {
  poller *self = luaL_checkudata(L, 1, POLLER_TYPE);
  lock_pollers();
  if (self->link.le_prev) LIST_REMOVE(self, link);
  self->link.le_prev = NULL;
  unlock_pollers();
  ob_thread_destroy(&self->thread);
  close_state(self);
  return 0;
}

/* Loads the state on the caller's thread, so that its errors are the caller's. Returns a poller
 * that has not started, and the names of the subscriptions that it serves. */
static int new_poller(lua_State *L) {
  enum { PATH = 2, CPATH, SETTINGS, STRINGS = 3 };
  static const luaL_Reg methods[] = {
      {"start", start}, {"stop", stop}, {"__gc", stop}, {NULL, NULL}};
  poller *self = lua_newuserdatauv(L, sizeof *self, STRINGS);
  *self = (poller){.path = luaL_checkstring(L, PATH),
                   .cpath = luaL_checkstring(L, CPATH),
                   .settings = luaL_checkstring(L, SETTINGS)};
  for (int i = 0; i < STRINGS; i++) {
    lua_pushvalue(L, PATH + i);
    lua_setiuservalue(L, -2, i + 1);
  }
  if (luaL_newmetatable(L, POLLER_TYPE)) {
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);

  ob_error error = {0};
  self->log = &ob_lua_box(L, 1)->setup.log;
  if (!open_state(self, &error)) return ob_lua_failure(L, &error);
  lua_pushstring(L, lua_tostring(self->state, -2));
  return 2;
}

void ob_lua_add_polling(lua_State *L) {
  lua_pushcfunction(L, new_poller);
  lua_setfield(L, -2, "new_poller");
}
