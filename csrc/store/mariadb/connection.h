/* One connection to a MariaDB store, as its own files share it.
 *
 * Statements gather in a script, each ended by a semicolon, and go out together when an answer is
 * needed. The server stops at the first that fails, so no COMMIT runs after a failure. */
#pragma once

#include <mysql.h>

#include "store/mariadb/address.h"
#include "store/sql.h"

enum {
  /* A packet must hold the largest payload, with the rest of its row. */
  OB_MARIADB_SMALLEST_PACKET = (4 << 20) + (16 << 10),
  /* The most values in one list. It keeps scripts far below the smallest packet, and the list
   * below the size at which the optimizer gives up on an index. */
  OB_MARIADB_LONGEST_LIST = 4096,
};

/* The server's clock in epoch milliseconds, whatever the session's time zone. */
#define OB_MARIADB_NOW "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"

/* The next `seq` of an intake row: see intake.c. */
#define OB_MARIADB_NEXT_SEQ "(UUID_SHORT() & 9223372036854775807)"

typedef struct {
  ob_store base;
  MYSQL *db;
  ob_arena kept; /* until it disconnects */
  ob_mariadb_address address;
  size_t packet_bytes; /* the server's max_allowed_packet */

  /* These have arenas of their own, since the engine rewinds the store's inside a transaction. */
  ob_sql script;
  ob_arena script_arena;
  ob_integers intake_read; /* the `seq` of each row read in this append; in `intake_arena` */
  ob_arena intake_arena;
  int64_t intake_cursor, intake_stop; /* this transaction reads on after the one, up to the other */
  int64_t seq_at_login;

  MYSQL_RES *result;
  MYSQL_STMT *puts[OB_TABLE_COUNT]; /* prepared on first use */
} ob_mariadb;

/* connection.c. A failure sets the store's error, after which these do nothing. */

void ob_mariadb_open(ob_mariadb *self);
void ob_mariadb_close(ob_mariadb *self, bool inherited);
/* How long one statement may wait for a lock, so that its answer comes before the timeout. */
int64_t ob_mariadb_longest_wait_ms(const ob_mariadb *self);

#define ob_mariadb_add(self, ...) ob_sql_add(&(self)->script, __VA_ARGS__)
void ob_mariadb_forget_script(ob_mariadb *self);
/* Runs the script, and empties it. At most one of its statements returns rows. */
bool ob_mariadb_send(ob_mariadb *self);
/* The next of those rows, or NULL. It lasts until the next call. */
MYSQL_ROW ob_mariadb_next_row(ob_mariadb *self);
/* Of the current row. NULL reads as 0, or as empty. Text is copied to the store's arena. */
int64_t ob_mariadb_integer(MYSQL_ROW row, size_t column);
ob_text ob_mariadb_text(ob_mariadb *self, MYSQL_ROW row, size_t column);
/* Sends the script, and returns the first column of the last row, or 0. */
int64_t ob_mariadb_number(ob_mariadb *self);

/* Turns the script, which is one statement, into a prepared one. NULL on failure. */
MYSQL_STMT *ob_mariadb_prepare(ob_mariadb *self);
/* Runs it for `rows` rows at once. Each of `columns` binds an array. */
void ob_mariadb_execute(ob_mariadb *self, MYSQL_STMT *statement, MYSQL_BIND *columns,
                        unsigned rows);

/* migrations.c */
void ob_mariadb_migrate(ob_mariadb *self);

/* queries.c */
extern const ob_dialect ob_mariadb_dialect;
void ob_mariadb_write_text(ob_sql *sql, ob_text text);
void ob_mariadb_select(ob_store *store, const ob_query *query, const ob_match *matches,
                       int64_t limit, ob_rows *rows);
void ob_mariadb_remove(ob_store *store, const ob_query *query, const ob_match *matches);
/* Begins a DELETE, whose WHERE is to equate a column with `listed`: each of the integers. */
void ob_mariadb_delete_listed(ob_mariadb *self, const char *table, const char *index,
                              const int64_t *integers, size_t count);
/* Ends a write. It stays in the script, unless that has grown long. */
void ob_mariadb_hold(ob_mariadb *self);

/* put.c */
void ob_mariadb_put(ob_store *store, const ob_table *table, const void *records, size_t count);

/* intake.c */
void ob_mariadb_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events);
void ob_mariadb_clear_intake(ob_store *store);
/* Makes the next read start from the oldest row again. */
void ob_mariadb_rewind_intake(ob_mariadb *self);
