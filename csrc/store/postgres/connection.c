/* Opening and closing a connection, and the settings of its session. */
#include "store/postgres/connection.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"

enum { SILENCE_S = 10, LONGEST_TIMEOUT_MS = INT32_MAX, OLDEST_SERVER = 130000 };

/* Whatever the role or the database has set.
 *
 * A queue's statistics are always stale, so the planner is left one way to answer each query: by
 * the index that gives its order. That plan is made once.
 *
 * The timeouts free the locks and notifications of a client that was stopped or cut off. */
static const char settings[] =
    "SELECT set_config(name, value, false) FROM (VALUES"
    " ('plan_cache_mode', 'force_generic_plan'), ('enable_seqscan', 'off'),"
    " ('enable_bitmapscan', 'off'), ('enable_sort', 'off'), ('enable_incremental_sort', 'off'),"
    " ('enable_indexscan', 'on'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0'),"
    " ('default_transaction_isolation', 'read committed'),"
    " ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on')),"
    " ('idle_in_transaction_session_timeout', ($1::bigint / 2)::text),"
    " ('tcp_user_timeout', $1::text), ('tcp_keepalives_idle', '60')"
    ") AS settings (name, value)";

/* The default method compresses a long payload at about 30 MB/s. Not every server has this one. */
static const char faster_compression[] =
    "SELECT set_config(name, 'lz4', false) FROM pg_settings"
    " WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)";

/* libpq would take a piece of a password with a bare @ or / for a host, a port or a database, and
 * name it in its messages. `rest` follows the scheme. */
static bool has_stray_at(const char *rest) {
  size_t user_size = strcspn(rest, "@/");
  if (rest[user_size] == '@') {
    if (memmem(rest, user_size, "password=", strlen("password="))) return true;
    rest += user_size + 1;
  }
  return rest[strcspn(rest, "@?")] == '@';
}

/* libpq's complaint goes on to quote the URL, so only its first words are kept. */
static bool check_url(const char *url, ob_error *error) {
  static const char words[] = " -/6IPRUabcdefghijklmnopqrstuvwxyz";
  if (has_stray_at(strstr(url, "://") + strlen("://")))
    return ob_fail(error, OB_INVALID,
                   "the PostgreSQL URL has a stray @: in a password or a name, "
                   "write @ as %%40 and / as %%2F");
  char *complaint = NULL;
  PQconninfoOption *options = PQconninfoParse(url, &complaint);
  if (complaint)
    ob_fail(error, OB_INVALID, "the PostgreSQL URL is malformed: %.*s",
            (int)strspn(complaint, words), complaint);
  else if (!options) ob_fail_memory(error);
  PQfreemem(complaint);
  PQconninfoFree(options);
  return !error->code;
}

static void ignore_notice(void *context, const char *message) { (void)context, (void)message; }

/* The URL overrides what stands before it here, but not what follows. */
static bool dial(ob_pg *self, const char *url) {
  static const char *const names[] = {"connect_timeout", "fallback_application_name", "dbname",
                                      "client_encoding", NULL};
  const char *timeout = ob_format(&self->scratch, "%d", SILENCE_S).data;
  self->link = PQconnectdbParams(names, (const char *[]){timeout, "outbox", url, "UTF8", NULL}, 1);
  if (!self->link) return ob_fail_memory(&self->base.error);
  PQsetNoticeProcessor(self->link, ignore_notice, NULL);
  bool ready = PQstatus(self->link) == CONNECTION_OK && PQsetnonblocking(self->link, 1) == 0 &&
               PQenterPipelineMode(self->link);
  return ready || ob_pg_fail_link(self);
}

static int64_t silence_of(PGconn *link) {
  int64_t seconds = 0;
  PQconninfoOption *options = PQconninfo(link);
  for (const PQconninfoOption *option = options; option && option->keyword; option++)
    if (option->val && strcmp(option->keyword, "connect_timeout") == 0)
      seconds = strtol(option->val, NULL, 10);
  PQconninfoFree(options);
  return ob_min((seconds > 0 ? seconds : SILENCE_S) * 1000, LONGEST_TIMEOUT_MS);
}

static void check_server(ob_pg *self) {
  const char *encoding = PQparameterStatus(self->link, "server_encoding");
  if (PQserverVersion(self->link) < OLDEST_SERVER)
    ob_fail(&self->base.error, OB_FORMAT, "the server is older than PostgreSQL 13");
  if (encoding && strcmp(encoding, "UTF8") != 0)
    ob_fail(&self->base.error, OB_FORMAT,
            "the database %s is in %s: the outbox needs one created with ENCODING 'UTF8'",
            PQdb(self->link), encoding);
}

void ob_pg_open(ob_pg *self) {
  ob_error *error = &self->base.error;
  self->scratch.error = error;
  self->bell = ob_bell_open(error);
  /* libpq knows its scheme only in lower case. */
  const char *rest = strstr(self->base.options.url, "://");
  const char *url = ob_format(&self->scratch, "postgresql%s", rest ? rest : "://").data;
  if (error->code || !check_url(url, error) || !dial(self, url)) return;

  ob_bell_ring(self->bell);
  self->silence_ms = silence_of(self->link);
  check_server(self);
  ob_pg_bind_integer(self, self->silence_ms);
  ob_pg_send_once(self, settings);
  ob_pg_send_once(self, faster_compression);
  ob_pg_apply_patience(self);
}

void ob_pg_close(ob_pg *self, bool inherited) {
  /* libpq says goodbye, which would end the parent's session: let it say so to no socket. */
  if (inherited && PQsocket(self->link) >= 0) dup3(self->bell, PQsocket(self->link), O_CLOEXEC);
  PQclear(self->result);
  PQfinish(self->link);
  if (self->bell >= 0) close(self->bell);
  ob_arena_free(&self->scratch);
  ob_pg closed = {.base = self->base};
  memcpy(closed.database, self->database, sizeof closed.database);
  *self = closed;
}

void ob_pg_apply_patience(ob_pg *self) {
  int64_t wanted = ob_clamp(self->base.patience_ms, 1, LONGEST_TIMEOUT_MS); /* 0 is for ever */
  if (wanted == self->lock_timeout_ms) return;
  ob_pg_bind_integer(self, wanted);
  ob_pg_send(self, OB_PG_PATIENCE, "SELECT set_config('lock_timeout', $1::bigint::text, false)");
  if (ob_pg_await(self)) self->lock_timeout_ms = wanted;
}
