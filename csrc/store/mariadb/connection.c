/* Connecting, running statements, and naming what went wrong. */
#include "store/mariadb/connection.h"

#include <curl/curl.h>
#include <errmsg.h>
#include <fcntl.h>
#include <mysqld_error.h>
#include <unistd.h>

#include "base/thread.h"

enum {
  OLDEST_SERVER = 100600,
  /* The server drops a client that stalls this long in a transaction, and so frees its lock. */
  STALL_SECONDS = 5,
};

static ob_code code_of(unsigned number) {
  switch (number) {
  case ER_LOCK_WAIT_TIMEOUT:
  case ER_STATEMENT_TIMEOUT:
  case ER_LOCK_DEADLOCK: return OB_BUSY;
  case ER_DISK_FULL:
  case ER_RECORD_FILE_FULL: return OB_FULL;
  case ER_BAD_DB_ERROR: return OB_NOT_FOUND;
  case ER_NO_SUCH_TABLE:
  case ER_BAD_FIELD_ERROR: return OB_FORMAT;
  case ER_CON_COUNT_ERROR:
  case ER_TOO_MANY_USER_CONNECTIONS:
  case ER_SERVER_SHUTDOWN:
  case ER_CONNECTION_KILLED:
  case ER_QUERY_INTERRUPTED:
  case ER_ERROR_DURING_COMMIT:
  case ER_NET_PACKET_TOO_LARGE:
  case ER_NET_READ_ERROR:
  case ER_NET_READ_INTERRUPTED:
  case ER_NET_ERROR_ON_WRITE:
  case ER_NET_WRITE_INTERRUPTED:
  /* A primary that was demoted: a new connection may reach its successor. */
  case ER_OPTION_PREVENTS_STATEMENT:
  case ER_READ_ONLY_MODE: return OB_UNAVAILABLE;
  /* After an error of the library's own, the connection's state is unknown. */
  default:
    return (number >= CR_MIN_ERROR && number <= CR_MAX_ERROR) || number >= CER_MIN_ERROR
               ? OB_UNAVAILABLE
               : OB_IO;
  }
}

static bool fail(ob_mariadb *self, unsigned number, const char *message) {
  ob_code code = code_of(number);
  if (code == OB_BUSY) message = "another connection holds a lock that is needed";
  return ob_fail(&self->base.error, code, "%s: %s", self->address.label, message);
}

static bool fail_connection(ob_mariadb *self) {
  return fail(self, mysql_errno(self->db), mysql_error(self->db));
}

static bool fail_statement(ob_mariadb *self, MYSQL_STMT *statement) {
  return fail(self, mysql_stmt_errno(statement), mysql_stmt_error(statement));
}

/* Connector/C makes the whole process ignore SIGPIPE, which is the host's to decide. */
static void start_libraries(void) {
  struct sigaction hosts;
  curl_global_init(CURL_GLOBAL_DEFAULT); /* it reads the URL */
  sigaction(SIGPIPE, NULL, &hosts);
  mysql_library_init(0, NULL, NULL);
  sigaction(SIGPIPE, &hosts, NULL);
}

static bool set_options(MYSQL *db, const ob_mariadb_address *address) {
  /* Left to itself, the library takes "localhost" to mean its default socket, whatever the port. */
  unsigned protocol = address->socket ? MYSQL_PROTOCOL_SOCKET : MYSQL_PROTOCOL_TCP;
  const my_bool ssl = (my_bool)address->ssl;
  const struct {
    enum mysql_option name;
    const void *value;
  } options[] = {
      {MYSQL_OPT_PROTOCOL, &protocol},
      {MYSQL_OPT_CONNECT_TIMEOUT, &address->connect_timeout},
      {MYSQL_OPT_READ_TIMEOUT, &address->timeout},
      {MYSQL_OPT_WRITE_TIMEOUT, &address->timeout},
      {MYSQL_OPT_LOCAL_INFILE, &(unsigned){0}},
      {MYSQL_SET_CHARSET_NAME, "utf8mb4"},
      {MYSQL_OPT_SSL_ENFORCE, &ssl},
      {MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &ssl},
      {MYSQL_OPT_SSL_CA, address->ssl_ca},
      {MYSQL_OPT_SSL_CERT, address->ssl_cert},
      {MYSQL_OPT_SSL_KEY, address->ssl_key},
  };
  for (size_t i = 0; i < OB_COUNT(options); i++)
    if (options[i].value && mysql_options(db, options[i].name, options[i].value)) return false;
  return true;
}

static bool log_in(ob_mariadb *self) {
  const ob_mariadb_address *address = &self->address;
  self->db = mysql_init(NULL);
  if (!self->db) return ob_fail_memory(&self->base.error);
  ob_muffle muffle = ob_muffle_begin(self->address.ssl);
  bool connected =
      set_options(self->db, address) &&
      mysql_real_connect(self->db, address->socket ? "localhost" : address->host, address->user,
                         address->password ? address->password : "", address->database,
                         address->port, address->socket, CLIENT_MULTI_STATEMENTS);
  ob_muffle_end(&muffle);
  if (!connected) return fail_connection(self);
  /* A program that the host starts must not keep a dead host's transaction open. */
  fcntl(mysql_get_socket(self->db), F_SETFD, FD_CLOEXEC);
  if (mariadb_connection(self->db) && mysql_get_server_version(self->db) >= OLDEST_SERVER)
    return true;
  return ob_fail(&self->base.error, OB_INVALID, "%s needs MariaDB 10.6 or later, not %s",
                 address->label, mysql_get_server_info(self->db));
}

int64_t ob_mariadb_longest_wait_ms(const ob_mariadb *self) {
  return self->address.timeout * INT64_C(500);
}

/* Nothing is left to the server's defaults. READ COMMITTED takes no gap locks, which would make a
 * host's insert into the intake table wait for us. */
static void set_up_session(ob_mariadb *self) {
  int wait_seconds = (int)(ob_mariadb_longest_wait_ms(self) / 1000);
  ob_mariadb_add(self,
                 "SET NAMES utf8mb4 COLLATE utf8mb4_nopad_bin,"
                 " sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1,"
                 " completion_type = 'NO_CHAIN', sql_safe_updates = 0, sql_big_selects = 1,"
                 " sql_select_limit = 18446744073709551615, max_statement_time = 0,"
                 " query_cache_type = OFF, in_predicate_conversion_threshold = 0,"
                 " innodb_lock_wait_timeout = %d, lock_wait_timeout = %d,"
                 " idle_transaction_timeout = %d, idle_readonly_transaction_timeout = 0,"
                 " idle_write_transaction_timeout = 0, net_read_timeout = %d,"
                 " net_write_timeout = %d;"
                 "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;",
                 wait_seconds, wait_seconds, STALL_SECONDS, STALL_SECONDS, STALL_SECONDS);
}

static void ask_about_server(ob_mariadb *self) {
  enum { PACKET, DATABASE, SEQ, SYNCS };
  ob_mariadb_add(self, "SELECT @@max_allowed_packet, DATABASE(), " OB_MARIADB_NEXT_SEQ
                       ", @@innodb_flush_log_at_trx_commit IN (1, 3);");
  ob_mariadb_send(self);
  MYSQL_ROW row = ob_mariadb_next_row(self);
  if (!row) return;
  self->packet_bytes = (size_t)ob_mariadb_integer(row, PACKET);
  self->base.database = ob_copy(&self->kept, ob_mariadb_text(self, row, DATABASE)).data;
  self->seq_at_login = ob_mariadb_integer(row, SEQ);
  if (self->packet_bytes < OB_MARIADB_SMALLEST_PACKET)
    ob_fail(&self->base.error, OB_INVALID,
            "%s: max_allowed_packet is %zu, too small for the largest event: raise it to 5M",
            self->address.label, self->packet_bytes);
  if (!ob_mariadb_integer(row, SYNCS))
    ob_fail(&self->base.warning, OB_IO,
            "%s: innodb_flush_log_at_trx_commit is not 1, so a crash may lose flushed events",
            self->address.label);
}

void ob_mariadb_open(ob_mariadb *self) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_libraries);
  self->kept.error = self->script_arena.error = self->intake_arena.error = &self->base.error;
  ob_mariadb_forget_script(self);
  if (!ob_mariadb_parse_url(&self->kept, self->base.options.url, &self->address) || !log_in(self))
    return;
  set_up_session(self);
  ask_about_server(self);
}

/* The library cannot let go of a connection without a goodbye, so that is said to /dev/null.
 * Returns whether it may be said. */
static bool cut_off(MYSQL *db) {
  int shared = mysql_get_socket(db);
  if (shared < 0) return true;
  int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
  bool replaced = nowhere >= 0 && dup3(nowhere, shared, O_CLOEXEC) >= 0;
  if (nowhere >= 0) close(nowhere);
  if (!replaced) close(shared);
  return replaced;
}

static void drop_result(ob_mariadb *self) {
  mysql_free_result(self->result);
  self->result = NULL;
}

void ob_mariadb_close(ob_mariadb *self, bool inherited) {
  drop_result(self);
  if (self->db && (!inherited || cut_off(self->db))) {
    ob_muffle muffle = ob_muffle_begin(self->address.ssl);
    mysql_close(self->db);
    ob_muffle_end(&muffle);
    /* After their connection, so that they send nothing. */
    for (size_t i = 0; i < OB_TABLE_COUNT; i++)
      if (self->puts[i]) mysql_stmt_close(self->puts[i]);
  }
  ob_arena_free(&self->kept);
  ob_arena_free(&self->script_arena);
  ob_arena_free(&self->intake_arena);
  self->base.database = NULL;
  *self = (ob_mariadb){.base = self->base};
}

void ob_mariadb_forget_script(ob_mariadb *self) {
  ob_arena_reset(&self->script_arena);
  self->script = (ob_sql){.dialect = &ob_mariadb_dialect, .arena = &self->script_arena};
}

static bool run_script(ob_mariadb *self) {
  if (mysql_real_query(self->db, self->script.text.items, self->script.text.count)) return false;
  int next = 0;
  for (; next == 0; next = mysql_next_result(self->db)) {
    if (!mysql_field_count(self->db)) continue;
    drop_result(self);
    self->result = mysql_store_result(self->db);
    if (!self->result) return false;
  }
  return next < 0;
}

bool ob_mariadb_send(ob_mariadb *self) {
  drop_result(self);
  if (ob_store_ok(&self->base) && self->script.text.count) {
    ob_muffle muffle = ob_muffle_begin(self->address.ssl);
    if (!run_script(self)) fail_connection(self);
    ob_muffle_end(&muffle);
  }
  ob_mariadb_forget_script(self);
  return ob_store_ok(&self->base);
}

MYSQL_ROW ob_mariadb_next_row(ob_mariadb *self) {
  MYSQL_ROW row = self->result && ob_store_ok(&self->base) ? mysql_fetch_row(self->result) : NULL;
  if (!row) drop_result(self);
  return row;
}

int64_t ob_mariadb_integer(MYSQL_ROW row, size_t column) {
  return row[column] ? strtoll(row[column], NULL, 10) : 0;
}

ob_text ob_mariadb_text(ob_mariadb *self, MYSQL_ROW row, size_t column) {
  return ob_copy(&self->base.arena,
                 (ob_text){row[column], mysql_fetch_lengths(self->result)[column]});
}

int64_t ob_mariadb_number(ob_mariadb *self) {
  int64_t number = 0;
  ob_mariadb_send(self);
  for (MYSQL_ROW row; (row = ob_mariadb_next_row(self));) number = ob_mariadb_integer(row, 0);
  return number;
}

MYSQL_STMT *ob_mariadb_prepare(ob_mariadb *self) {
  MYSQL_STMT *statement = ob_store_ok(&self->base) ? mysql_stmt_init(self->db) : NULL;
  ob_muffle muffle = ob_muffle_begin(self->address.ssl);
  if (!statement) {
    ob_fail_memory(&self->base.error);
  } else if (mysql_stmt_prepare(statement, self->script.text.items, self->script.text.count)) {
    fail_statement(self, statement);
    mysql_stmt_close(statement);
    statement = NULL;
  }
  ob_muffle_end(&muffle);
  ob_mariadb_forget_script(self);
  return statement;
}

void ob_mariadb_execute(ob_mariadb *self, MYSQL_STMT *statement, MYSQL_BIND *columns,
                        unsigned rows) {
  if (!ob_store_ok(&self->base)) return;
  ob_muffle muffle = ob_muffle_begin(self->address.ssl);
  if (mysql_stmt_attr_set(statement, STMT_ATTR_ARRAY_SIZE, &rows) ||
      mysql_stmt_bind_param(statement, columns) || mysql_stmt_execute(statement))
    fail_statement(self, statement);
  ob_muffle_end(&muffle);
}
