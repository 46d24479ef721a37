/* Sending statements and waiting for their results, never for ever. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "store/postgres/connection.h"

enum { BINARY = 1 };

static ob_code code_of(const char *sqlstate) {
  static const struct {
    const char *prefix;
    ob_code code;
  } codes[] = {
      {"55P03", OB_BUSY},        /* lock_timeout */
      {"57014", OB_BUSY},        /* cancelled */
      {"40", OB_BUSY},           /* rolled back for another's sake */
      {"53100", OB_FULL},        /* disk */
      {"08", OB_UNAVAILABLE},    /* connection */
      {"57P", OB_UNAVAILABLE},   /* shutting down */
      {"25P03", OB_UNAVAILABLE}, /* we were silent for too long */
      {"25006", OB_UNAVAILABLE}, /* a standby: the next connection may find the primary */
  };
  for (size_t i = 0; i < OB_COUNT(codes); i++)
    if (ob_text_starts(ob_text_of(sqlstate), ob_text_of(codes[i].prefix))) return codes[i].code;
  return OB_IO;
}

/* libpq's messages run over several lines. */
static bool fail(ob_pg *self, ob_code code, const char *message) {
  char line[sizeof self->base.error.message];
  size_t size = 0;
  for (; *message && size < sizeof line; message++) {
    if (!isspace((unsigned char)*message)) line[size++] = *message;
    else if (message[1] && !isspace((unsigned char)message[1])) line[size++] = ' ';
  }
  return ob_fail(&self->base.error, code, "PostgreSQL: %.*s", (int)size, line);
}

bool ob_pg_fail_link(ob_pg *self) { return fail(self, OB_UNAVAILABLE, PQerrorMessage(self->link)); }

/* The server's details are left out, since they may quote a row. */
static void fail_statement(ob_pg *self, const PGresult *result) {
  const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  if (sqlstate && message) fail(self, code_of(sqlstate), message);
  else fail(self, OB_UNAVAILABLE, PQresultErrorMessage(result));
}

/* Waits until the socket has moved, and reads what came. */
static bool await_socket(ob_pg *self, bool has_output) {
  int64_t limit_ms = self->silence_ms + self->lock_timeout_ms, deadline = ob_steady_ms() + limit_ms;
  struct pollfd socket = {PQsocket(self->link), has_output ? POLLIN | POLLOUT : POLLIN};
  if (socket.fd < 0) return ob_pg_fail_link(self);
  for (int64_t left = limit_ms; left > 0; left = deadline - ob_steady_ms()) {
    int ready = poll(&socket, 1, (int)ob_min(left, INT32_MAX));
    if (ready > 0) return PQconsumeInput(self->link) || ob_pg_fail_link(self);
    if (ready < 0 && errno != EINTR) break;
  }
  return ob_fail(&self->base.error, OB_UNAVAILABLE,
                 "PostgreSQL: the server has not answered for %" PRId64 " ms", limit_ms);
}

static bool flush(ob_pg *self) {
  for (int left; (left = PQflush(self->link));)
    if (!(left > 0 ? await_socket(self, true) : ob_pg_fail_link(self))) return false;
  return true;
}

/* Reads results up to the end of the round trip, and keeps the last. Returns whether that end came.
 * libpq ends each statement's results with a NULL; a second means that it expects no more. */
static bool read_results(ob_pg *self) {
  bool pipelined = PQpipelineStatus(self->link) != PQ_PIPELINE_OFF;
  for (int nulls = 0; self->base.error.code != OB_UNAVAILABLE;) {
    if (PQstatus(self->link) != CONNECTION_OK || nulls > 1) return ob_pg_fail_link(self);
    while (PQisBusy(self->link))
      if (!await_socket(self, false)) return false;
    PGresult *result = PQgetResult(self->link);
    nulls = result ? 0 : nulls + 1;
    if (!result && pipelined) continue;
    if (!result) return true;

    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_PIPELINE_SYNC || status == PGRES_COPY_IN) {
      PQclear(result);
      return true;
    }
    if (status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE) fail_statement(self, result);
    PQclear(self->result);
    self->result = result;
  }
  return false;
}

/* A round trip that broke off leaves the connection useless, whatever failed in it before. */
static bool complete(ob_pg *self, bool sent) {
  PQclear(self->result);
  self->result = NULL;
  if (!(sent ? flush(self) && read_results(self) : ob_pg_fail_link(self)))
    self->base.error.code = OB_UNAVAILABLE;
  return ob_store_ok(&self->base);
}

int ob_pg_await(ob_pg *self) {
  bool answered = ob_store_ok(&self->base) && complete(self, PQpipelineSync(self->link));
  return answered ? PQntuples(self->result) : 0;
}

/* By `name` if it is prepared, or else by `sql`. libpq copies the parameters. */
static void send_bound(ob_pg *self, const char *name, const char *sql) {
  int formats[OB_MOST_COLUMNS];
  for (int i = 0; i < self->bound; i++) formats[i] = BINARY;
  if (ob_store_ok(&self->base) &&
      !(name ? PQsendQueryPrepared(self->link, name, self->bound, self->values, self->sizes,
                                   formats, BINARY)
             : PQsendQueryParams(self->link, sql, self->bound, NULL, self->values, self->sizes,
                                 formats, BINARY)))
    ob_pg_fail_link(self);
  self->bound = 0;
  ob_arena_reset(&self->scratch);
}

void ob_pg_send(ob_pg *self, int statement, const char *sql) {
  char name[sizeof "outbox_-2147483648"];
  snprintf(name, sizeof name, "outbox_%d", statement);
  /* It waits, since the server skips whatever follows a failure. */
  if (!self->prepared[statement] && ob_store_ok(&self->base))
    self->prepared[statement] =
        complete(self, PQsendPrepare(self->link, name, sql, 0, NULL) && PQpipelineSync(self->link));
  send_bound(self, name, NULL);
}

void ob_pg_send_once(ob_pg *self, const char *sql) { send_bound(self, NULL, sql); }

int ob_pg_run(ob_pg *self, const char *sql) {
  ob_pg_send_once(self, sql);
  return ob_pg_await(self);
}

static void resume_pipeline(ob_pg *self) {
  if (self->base.error.code != OB_UNAVAILABLE && !PQenterPipelineMode(self->link))
    complete(self, false);
}

/* A pipeline cannot hold a COPY. */
bool ob_pg_begin_copy(ob_pg *self, const char *sql) {
  ob_pg_await(self);
  if (!ob_store_ok(&self->base)) return false;
  if (complete(self, PQexitPipelineMode(self->link) && PQsendQuery(self->link, sql))) return true;
  resume_pipeline(self);
  return false;
}

void ob_pg_copy(ob_pg *self, ob_text data) {
  if (!ob_store_ok(&self->base)) return;
  if (PQputCopyData(self->link, data.data, (int)data.size) == 1) flush(self);
  else ob_pg_fail_link(self);
}

void ob_pg_end_copy(ob_pg *self) {
  if (self->base.error.code == OB_UNAVAILABLE) return;
  complete(self, PQputCopyEnd(self->link, ob_store_ok(&self->base) ? NULL : "given up") == 1);
  resume_pipeline(self);
}
