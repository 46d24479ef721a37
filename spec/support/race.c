/* Another program's checkpoint, with a call at its most dangerous moment: just after it has read
 * the log's header, which is when it unmaps the database. */
#include <lauxlib.h>
#include <lua.h>
#include <sqlite3.h>

static lua_State *armed;
static int (*real_unfetch)(sqlite3_file *, sqlite3_int64, void *);

static int unfetch(sqlite3_file *file, sqlite3_int64 offset, void *page) {
  lua_State *L = armed;
  armed = NULL;
  if (L) {
    lua_pushvalue(L, 2);
    lua_call(L, 0, 0);
  }
  return real_unfetch(file, offset, page);
}

static int checkpoint(lua_State *L) {
  static sqlite3_io_methods hooked;
  sqlite3 *db, *other;
  sqlite3_file *file;
  sqlite3_open(luaL_checkstring(L, 1), &db);
  sqlite3_exec(db, "SELECT * FROM sqlite_master", NULL, NULL, NULL);
  sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
  hooked = *file->pMethods;
  real_unfetch = hooked.xUnfetch;
  hooked.xUnfetch = unfetch;
  file->pMethods = &hooked;

  lua_pushvalue(L, 3); /* commits that this connection has not seen */
  lua_call(L, 0, 0);
  sqlite3_open(lua_tostring(L, 1), &other);
  sqlite3_exec(other, "SELECT * FROM sqlite_master; PRAGMA wal_checkpoint", NULL, NULL, NULL);
  sqlite3_close(other);

  armed = L;
  sqlite3_wal_checkpoint_v2(db, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
  armed = NULL;
  sqlite3_close(db);
  return 0;
}

int luaopen_spec_race(lua_State *L);

/* race(path, during, before) */
int luaopen_spec_race(lua_State *L) {
  lua_pushcfunction(L, checkpoint);
  return 1;
}
