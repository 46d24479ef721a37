/* One connection to a SQLite store, as its own files share it. */
#pragma once

#include <limits.h>
#include <sqlite3.h>

#include "store/store.h"

/* A database whose intake rows this store takes in: its own file, or a host's. */
typedef struct ob_sqlite_source ob_sqlite_source;

typedef enum {
  OB_SQLITE_BEGIN_READ,
  OB_SQLITE_BEGIN_WRITE,
  OB_SQLITE_COMMIT,
  OB_SQLITE_OVERVIEW,
  OB_SQLITE_SCHEMA_VERSION,
  OB_SQLITE_HOSTS,
  OB_SQLITE_COPIED_BEFORE,
  OB_SQLITE_REMEMBER,
  OB_SQLITE_FORGET,
  OB_SQLITE_DELETE_INTAKE,
  OB_SQLITE_STATEMENT_COUNT
} ob_sqlite_statement;

typedef struct {
  ob_store base;
  sqlite3 *db;
  char path[PATH_MAX];
  int64_t waiting_since; /* for the lock that is being waited for */
  int64_t held_by_host_since;
  int64_t schema_version; /* at which `shares_file` was last worked out */
  int synchronous;        /* the pragma's value, or 0 if it was not set yet */

  /* Prepared on first use. */
  sqlite3_stmt *fixed[OB_SQLITE_STATEMENT_COUNT];
  sqlite3_stmt *selects[OB_QUERY_COUNT], *deletes[OB_QUERY_COUNT];
  sqlite3_stmt *put_one[OB_TABLE_COUNT], *put_many[OB_TABLE_COUNT];

  sqlite3 *guard;    /* holds the write lock during a checkpoint */
  int wal_frames;    /* after our last commit */
  int checkpoint_at; /* in frames */
  int page_size;
  bool blocks_checkpoints;

  ob_sqlite_source *sources;

  int inotify;            /* or -1 */
  int64_t write_heard_at; /* when a watch on a write-ahead log last fired */
  bool writes_watched;
} ob_sqlite;

/* connection.c. A failure sets the store's error, after which these do nothing. */

/* Whether `result` is no failure. `db` may be another connection than the store's. */
bool ob_sqlite_check(ob_sqlite *self, sqlite3 *db, int result);
bool ob_sqlite_run(ob_sqlite *self, const char *sql);
/* The first column of the first row, or 0. */
int64_t ob_sqlite_number(ob_sqlite *self, const char *sql);
/* `*cache`, prepared from `sql` if it is NULL. NULL on failure. */
sqlite3_stmt *ob_sqlite_prepare(ob_sqlite *self, sqlite3 *db, sqlite3_stmt **cache,
                                const char *sql);
sqlite3_stmt *ob_sqlite_fixed(ob_sqlite *self, ob_sqlite_statement which, const char *sql);
/* Whether there is another row. If not, the statement is reset. It may be NULL. */
bool ob_sqlite_step(ob_sqlite *self, sqlite3_stmt *statement);
/* Copied to the arena. */
ob_text ob_sqlite_text(ob_sqlite *self, sqlite3_stmt *statement, int column);
/* ob_sqlite_text, for a file that may be in UTF-16. */
ob_text ob_sqlite_utf8(ob_sqlite *self, sqlite3_stmt *row, int column);
/* Sleeps a little and returns true, until the store's patience has run out. */
bool ob_sqlite_wait(ob_sqlite *self, int tries);
/* sqlite3_open_v2, for one thread at a time. */
int ob_sqlite_connect(const char *path, int mode, sqlite3 **db);
void ob_sqlite_open(ob_sqlite *self);
/* Finalizes its statements too. `db` may be NULL. */
void ob_sqlite_close(sqlite3 *db);

/* migrations.c */
void ob_sqlite_migrate(ob_sqlite *self);
/* Works out `shares_file` again if the schema has changed. */
void ob_sqlite_notice_host_tables(ob_sqlite *self);
/* The statements that create the intake table, each ended by ";\n\n". */
extern const char ob_sqlite_intake_schema[];

/* rows.c */
void ob_sqlite_select(ob_store *store, const ob_query *query, const ob_match *matches,
                      int64_t limit, ob_rows *rows);
void ob_sqlite_remove(ob_store *store, const ob_query *query, const ob_match *matches);
void ob_sqlite_put(ob_store *store, const ob_table *table, const void *records, size_t count);

/* wal.c */
/* `db` is the store's connection, or one to a host's file. */
void ob_sqlite_use_wal(ob_sqlite *self, sqlite3 *db, const char *path);
void ob_sqlite_take_over_checkpoints(ob_sqlite *self);
void ob_sqlite_begin_write(ob_sqlite *self);
/* After a write transaction has ended, either way. */
void ob_sqlite_end_write(ob_sqlite *self);
bool ob_sqlite_tidy(ob_store *store);

/* intake.c */
bool ob_sqlite_has_intake(ob_sqlite *self);
void ob_sqlite_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events);
void ob_sqlite_clear_intake(ob_store *store);
/* Makes the next read start from the oldest row again. */
void ob_sqlite_rewind_intake(ob_sqlite *self);

/* sources.c */
void ob_sqlite_close_sources(ob_sqlite *self);
void ob_sqlite_each_source(ob_sqlite *self, void (*visit)(ob_sqlite *self, const char *path));

/* hosts.c */
ob_text ob_sqlite_serve_host(ob_store *store, const char *request, const ob_text *arguments,
                             size_t count);

/* own_lock.c: for the busy handler. Whether to give up, since no wait would help. */
bool ob_sqlite_waits_for_itself(ob_sqlite *self, int tries);

/* news.c */
void ob_sqlite_announce(const ob_sqlite *self);
int ob_sqlite_watch(ob_store *store);
bool ob_sqlite_take_news(ob_store *store);
