/* What the specs need from the system and cannot get from luv. */
#include <dlfcn.h>
#include <lauxlib.h>
#include <lua.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int fork_process(lua_State *L) {
  lua_pushinteger(L, fork());
  return 1;
}

/* Returns the child's exit status, or minus the signal that ended it. */
static int wait_for_child(lua_State *L) {
  int status = 0;
  if (waitpid((pid_t)luaL_checkinteger(L, 1), &status, 0) < 0) return luaL_fileresult(L, 0, NULL);
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  return 1;
}

/* Makes writes past that size fail as on a full disk. Without a size, lifts the limit. */
static int limit_file_size(lua_State *L) {
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = lua_isnoneornil(L, 1) ? limit.rlim_max : (rlim_t)luaL_checkinteger(L, 1);
  signal(SIGXFSZ, SIG_IGN);
  return luaL_fileresult(L, setrlimit(RLIMIT_FSIZE, &limit) == 0, NULL);
}

static int share_sqlite_cache(lua_State *L) {
  return luaL_fileresult(L, sqlite3_enable_shared_cache(1) == SQLITE_OK, NULL);
}

/* LeakSanitizer cannot name a library that was unloaded, and so cannot suppress its leaks. */
static int keep_loaded(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  return dlopen(path, RTLD_LAZY | RTLD_NODELETE) ? 0 : luaL_error(L, "%s", dlerror());
}

int luaopen_spec_system(lua_State *L);

int luaopen_spec_system(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"fork", fork_process},
      {"wait", wait_for_child},
      {"limit_file_size", limit_file_size},
      {"keep_loaded", keep_loaded},
      {"share_sqlite_cache", share_sqlite_cache},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
