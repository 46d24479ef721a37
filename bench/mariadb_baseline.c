/* Connector/C's own bulk insert into an outbox's log: mariadb_baseline URL COUNT PAYLOAD
 * One prepared statement takes arrays of rows, and each array is one commit. */
#include <inttypes.h>
#include <mysql.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/ids.h"
#include "base/numbers.h"
#include "store/mariadb/address.h"

enum { BATCH = 4096, LONGEST_PAYLOAD = 319, ID_SIZE = 36 };

/* Bound row by row, so each text lies in the row and ends with a NUL. */
typedef struct {
  int64_t position, created_at, delay_ms, size;
  char tenant[8], type[16], aggregate_type[8], aggregate_id[24], id[ID_SIZE + 1], defect[1];
  char payload[LONGEST_PAYLOAD + 1];
  char ends_with_nul;
} row;

static row rows[BATCH];

static void check(bool ok, const char *problem) {
  if (ok) return;
  fprintf(stderr, "mariadb_baseline: %s\n", problem);
  exit(1);
}

static MYSQL *connect_to(const char *url) {
  ob_error error = {0};
  ob_arena arena = {.error = &error};
  ob_mariadb_address address;
  check(ob_mariadb_parse_url(&arena, url, &address), error.message);
  MYSQL *db = mysql_init(NULL);
  mysql_options(db, MYSQL_SET_CHARSET_NAME, "utf8mb4");
  MYSQL *connected = mysql_real_connect(db, address.host, address.user, address.password,
                                        address.database, address.port, address.socket, 0);
  check(connected, mysql_error(db));
  ob_arena_free(&arena);
  return db;
}

#define INTEGER(field)                                                                             \
  { .buffer_type = MYSQL_TYPE_LONGLONG, .buffer = &rows->field }
#define TEXT(field)                                                                                \
  { .buffer_type = MYSQL_TYPE_STRING, .buffer = rows->field, .u.indicator = &rows->ends_with_nul }

static void insert(MYSQL_STMT *statement, unsigned count) {
  MYSQL_BIND columns[] = {INTEGER(position),    TEXT(tenant),       TEXT(type),
                          TEXT(aggregate_type), TEXT(aggregate_id), INTEGER(created_at),
                          INTEGER(delay_ms),    INTEGER(size),      TEXT(id),
                          TEXT(defect),         TEXT(payload)};
  bool failed = mysql_stmt_attr_set(statement, STMT_ATTR_ROW_SIZE, &(size_t){sizeof(row)}) ||
                mysql_stmt_attr_set(statement, STMT_ATTR_ARRAY_SIZE, &count) ||
                mysql_stmt_bind_param(statement, columns) || mysql_stmt_execute(statement);
  check(!failed, mysql_stmt_error(statement));
  check(mysql_stmt_affected_rows(statement) == count, "rows were left out");
}

static void number_rows(ob_id_source *ids, int64_t first, unsigned count) {
  int64_t now = ob_system_ms();
  for (unsigned i = 0; i < count; i++) {
    ob_id id = ob_id_next(ids, now);
    rows[i].position = first + i;
    rows[i].created_at = now;
    snprintf(rows[i].aggregate_id, sizeof rows->aggregate_id, "%" PRId64, first + i);
    memcpy(rows[i].id, ob_id_text(&id).data, ID_SIZE);
  }
}

int main(int argc, char **argv) {
  check(argc == 4 && strlen(argv[3]) <= LONGEST_PAYLOAD, "takes URL COUNT PAYLOAD");
  int64_t total = strtoll(argv[2], NULL, 10);
  for (size_t i = 0; i < BATCH; i++) {
    rows[i] = (row){.size = (int64_t)strlen(argv[3]),
                    .tenant = "default",
                    .type = "order.created",
                    .aggregate_type = "order",
                    .ends_with_nul = STMT_INDICATOR_NTS};
    memcpy(rows[i].payload, argv[3], strlen(argv[3]));
  }
  MYSQL *db = connect_to(argv[1]);
  MYSQL_STMT *statement = mysql_stmt_init(db);
  const char *sql = "INSERT INTO svelty_outbox_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
  int refused = mysql_stmt_prepare(statement, sql, strlen(sql));
  check(!refused, mysql_stmt_error(statement));

  ob_id_source ids = {0};
  int64_t began = ob_steady_ms();
  for (int64_t done = 0; done < total; done += BATCH) {
    unsigned count = (unsigned)ob_min(total - done, BATCH);
    number_rows(&ids, done + 1, count);
    insert(statement, count);
  }
  int64_t elapsed_ms = ob_max(ob_steady_ms() - began, 1);
  printf("{\"per_s\": %" PRId64 "}\n", total * 1000 / elapsed_ms);
  mysql_stmt_close(statement);
  mysql_close(db);
  return 0;
}
