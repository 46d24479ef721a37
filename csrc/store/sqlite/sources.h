/* The databases whose intake rows a store takes in: its own file, and hosts' files beside it. */
#pragma once

#include <sys/stat.h>

#include "store/sqlite/connection.h"

/* A row of an intake table. `seq` is 0 for none. */
typedef struct {
  int64_t seq, mark;
} ob_row_key;

struct ob_sqlite_source {
  ob_sqlite_source *next;
  int64_t host; /* its id in svelty_outbox_hosts, or 0 for the store's own file */
  bool listed, entered;

  sqlite3 *db; /* a host's is open only while it is in use */
  sqlite3_stmt *rows_after, *mark_at, *bounds;
  struct stat file, log; /* when it was opened */
  int64_t active_at;     /* when it last had new rows */
  ob_error problem;      /* why it could not be read the last time */
  int64_t failing_since;
  bool reported;

  /* Of this transaction. */
  bool started;
  int64_t first;  /* the oldest row that the source has */
  int64_t copied; /* the newest that was copied before */
  int64_t cursor; /* the newest that was read */
  OB_LIST(ob_row_key) read;

  char path[];
};

/* sources.c */

/* Brings `self->sources` up to date with svelty_outbox_hosts. */
void ob_sqlite_list_sources(ob_sqlite *self);
/* Whether the source is open. It must be left either way. */
bool ob_sqlite_enter_source(ob_sqlite *self, ob_sqlite_source *source);
/* Takes a failure of a host's file out of the store's error: it must not stop the other sources. */
void ob_sqlite_leave_source(ob_sqlite *self, ob_sqlite_source *source);
/* A host's path as svelty_outbox_hosts holds it. */
ob_text ob_sqlite_host_name(const ob_sqlite *self, ob_text path);

/* intake.c */

/* The newest row of a host before `seq` that the store remembers copying. */
ob_row_key ob_sqlite_copied_before(ob_sqlite *self, int64_t host, int64_t seq);
