/* One connection to a PostgreSQL store, as its own files share it.
 *
 * It stays in libpq's pipeline mode. Statements are sent without waiting, and all that were sent
 * share the round trip of the next read or the commit. Values travel in binary, both ways. */
#pragma once

#include <libpq-fe.h>

#include "store/store.h"

/* Workers listen here. The payload is the schema of the outbox that has news. */
#define OB_PG_CHANNEL "svelty_outbox"
/* The first key of our advisory locks. The second is the oid of the table that one guards. */
#define OB_PG_LOCKS "1868722808"
#define OB_PG_NOW_MS "floor(date_part('epoch', clock_timestamp()) * 1000)::bigint"
/* True of every row. Only a query that says it can use an index that is built on it, so the planner
 * cannot choose such an index where the primary key is meant. */
#define OB_PG_BY_INDEX "lane <> -1"

enum { OB_PG_NAME_SIZE = 256 };

/* The statements that are prepared on first use. */
enum {
  OB_PG_BEGIN_READ,
  OB_PG_BEGIN_WRITE,
  OB_PG_LOCK_HEAD,
  OB_PG_LOCK_STATE,
  OB_PG_SKIP_SYNC,
  OB_PG_SYNC,
  OB_PG_OVERVIEW,
  OB_PG_PATIENCE,
  OB_PG_NOTIFY,
  OB_PG_COMMIT,
  OB_PG_READ_INTAKE,
  OB_PG_CLEAR_INTAKE,
  OB_PG_SELECTS,
  OB_PG_DELETES = OB_PG_SELECTS + OB_QUERY_COUNT,
  OB_PG_PUT_ONE = OB_PG_DELETES + OB_QUERY_COUNT,
  OB_PG_PUT_MANY = OB_PG_PUT_ONE + OB_TABLE_COUNT,
  OB_PG_STATEMENT_COUNT = OB_PG_PUT_MANY + OB_TABLE_COUNT
};

typedef struct {
  ob_store base;
  PGconn *link;
  char database[OB_PG_NAME_SIZE], schema[OB_PG_NAME_SIZE];
  int64_t silence_ms;      /* after which the other end is taken for dead */
  int64_t lock_timeout_ms; /* the session's, or 0 if it was not set yet */
  bool prepared[OB_PG_STATEMENT_COUNT];

  /* The next statement's parameters. They and its text are in `scratch` until it is sent. */
  ob_arena scratch;
  const char *values[OB_MOST_COLUMNS];
  int sizes[OB_MOST_COLUMNS];
  int bound;
  PGresult *result; /* the last statement's, until the next wait */

  /* Of this transaction: the last intake row that was read, and the keys of all. */
  int64_t last_seq, last_writer;
  ob_integers seqs, writers;

  int64_t churn;     /* rows of the intake table and the queue that died since the last vacuum */
  int64_t vacuum_at; /* no sooner, by the steady clock */

  int bell; /* always readable */
  bool listening, has_news;
} ob_pg;

/* connection.c */
void ob_pg_open(ob_pg *self);
void ob_pg_close(ob_pg *self, bool inherited);
/* Makes the session wait for locks as long as the store's patience. Outside any transaction. */
void ob_pg_apply_patience(ob_pg *self);

/* pipeline.c. A failure sets the store's error, after which these send nothing. */

/* Reports libpq's last error as OB_UNAVAILABLE. */
bool ob_pg_fail_link(ob_pg *self);
/* Sends a statement with the bound parameters. `sql` is read only if it is not prepared yet. */
void ob_pg_send(ob_pg *self, int statement, const char *sql);
/* Likewise, for one that is too rare to prepare. */
void ob_pg_send_once(ob_pg *self, const char *sql);
/* Waits for all that was sent, and returns how many rows the last statement gave. */
int ob_pg_await(ob_pg *self);
/* Sends once, and waits. */
int ob_pg_run(ob_pg *self, const char *sql);
/* A COPY FROM STDIN. Once begun it must be ended, and nothing else may be sent in between. */
bool ob_pg_begin_copy(ob_pg *self, const char *sql);
void ob_pg_copy(ob_pg *self, ob_text data);
void ob_pg_end_copy(ob_pg *self);

/* values.c. Each `bind` adds one parameter. */
void ob_pg_bind_integer(ob_pg *self, int64_t value);
void ob_pg_bind_text(ob_pg *self, ob_text value);
void ob_pg_bind_integers(ob_pg *self, const int64_t *values, size_t count);
void ob_pg_bind_texts(ob_pg *self, const ob_text *values, size_t count);
/* One column of the records: an array, unless there is just one record. */
void ob_pg_bind_column(ob_pg *self, const ob_table *table, const ob_column *column,
                       const void *records, size_t count);
/* Sends the records as the whole data of a binary COPY. */
void ob_pg_copy_records(ob_pg *self, const ob_table *table, const void *records, size_t count);
/* A bigint of the last result. */
int64_t ob_pg_integer(ob_pg *self, int row, int column);
/* Copied to the store's arena. */
ob_text ob_pg_text(ob_pg *self, int row, int column);
/* Fills in the first `width` fields of a record. */
void ob_pg_read_record(ob_pg *self, int row, const ob_table *table, size_t width, void *record);

/* migrations.c */
void ob_pg_migrate(ob_pg *self);

/* rows.c */
void ob_pg_select(ob_store *store, const ob_query *query, const ob_match *matches, int64_t limit,
                  ob_rows *rows);
void ob_pg_remove(ob_store *store, const ob_query *query, const ob_match *matches);
void ob_pg_put(ob_store *store, const ob_table *table, const void *records, size_t count);

/* intake.c */
void ob_pg_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events);
void ob_pg_clear_intake(ob_store *store);
/* Makes the next read start from the oldest row again. */
void ob_pg_rewind_intake(ob_pg *self);

/* news.c */
void ob_pg_announce(ob_pg *self);
int ob_pg_watch(ob_store *store);
bool ob_pg_take_news(ob_store *store);
