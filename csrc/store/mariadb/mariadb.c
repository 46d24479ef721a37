/* Transactions, and the driver that names all the parts.
 *
 * MariaDB has no durability for one transaction, and no wake-ups: each commit is as durable as the
 * server makes it, and workers poll. */
#include <inttypes.h>

#include "base/clock.h"
#include "store/mariadb/connection.h"

enum { POLL_MS = 100 };

static void connect_store(ob_store *store) {
  ob_mariadb *self = (ob_mariadb *)store;
  store->poll_ms = POLL_MS;
  ob_mariadb_open(self);
  if (ob_store_ok(store)) ob_mariadb_migrate(self);
}

static void disconnect_store(ob_store *store, bool inherited) {
  ob_mariadb_close((ob_mariadb *)store, inherited);
}

/* Lock timeouts come in whole seconds, but a statement's time limit does not. */
static void add_lock(ob_mariadb *self, int64_t wait_ms) {
  const ob_table *table = &ob_tables[self->base.access == OB_APPEND ? OB_HEAD : OB_STATE];
  ob_mariadb_add(self,
                 "START TRANSACTION; SET STATEMENT max_statement_time = %" PRId64 ".%03" PRId64
                 ", innodb_lock_wait_timeout = %" PRId64
                 " FOR SELECT id INTO @locked FROM %s WHERE id = 1 FOR UPDATE;",
                 wait_ms / 1000, wait_ms % 1000, (wait_ms + 999) / 1000, table->name);
}

/* A statement of its own, so that it sees what the lock's last holder wrote, and a later time. */
static void read_overview(ob_mariadb *self) {
  const ob_table *state = &ob_tables[OB_STATE];
  ob_overview *overview = &self->base.overview;
  ob_mariadb_add(self,
                 "SELECT state.*, head.position, " OB_MARIADB_NOW ", %s"
                 " FROM svelty_outbox_state state, svelty_outbox_head head"
                 " WHERE state.id = 1 AND head.id = 1;",
                 self->base.access == OB_GLANCE ? "EXISTS (SELECT 1 FROM svelty_outbox_intake)"
                                                : "FALSE");
  if (!ob_mariadb_send(self)) return;
  MYSQL_ROW row = ob_mariadb_next_row(self);
  if (!row || mysql_num_fields(self->result) != state->column_count + 3) {
    ob_fail(&self->base.error, OB_FORMAT, "%s has lost its state row", self->address.label);
    return;
  }
  for (size_t i = 0; i < state->column_count; i++)
    ob_set_integer(&overview->state, &state->columns[i], ob_mariadb_integer(row, i));
  overview->head = ob_mariadb_integer(row, state->column_count);
  overview->now = ob_mariadb_integer(row, state->column_count + 1);
  overview->has_intake = ob_mariadb_integer(row, state->column_count + 2);
}

/* A long wait is made of several, since silence would look like a dead server. */
static void begin_write(ob_mariadb *self) {
  ob_store *store = &self->base;
  int64_t deadline = ob_steady_ms() + store->patience_ms;
  for (int64_t left = store->patience_ms;; left = deadline - ob_steady_ms()) {
    int64_t wait_ms = ob_clamp(left, 0, ob_mariadb_longest_wait_ms(self));
    add_lock(self, wait_ms);
    read_overview(self);
    if (store->error.code != OB_BUSY || wait_ms >= left) return;
    store->error.code = OB_OK;
  }
}

static void begin(ob_store *store) {
  ob_mariadb *self = (ob_mariadb *)store;
  ob_mariadb_rewind_intake(self);
  if (store->access == OB_SNAPSHOT)
    ob_mariadb_add(self, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;"
                         "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT;");
  if (store->access == OB_APPEND || store->access == OB_DELIVER) begin_write(self);
  else read_overview(self);
}

static void commit(ob_store *store, bool announce) {
  (void)announce;
  ob_mariadb *self = (ob_mariadb *)store;
  ob_mariadb_add(self, "COMMIT;");
  ob_mariadb_send(self);
}

static void rollback(ob_store *store) {
  ob_mariadb *self = (ob_mariadb *)store;
  ob_error cause = store->error;
  store->error.code = OB_OK;
  ob_mariadb_forget_script(self);
  ob_mariadb_add(self, "ROLLBACK;");
  /* Closing is the one rollback that cannot fail. */
  if (!ob_mariadb_send(self)) ob_store_disconnect(store, false);
  store->error = cause;
}

const ob_driver ob_mariadb_driver = {
    .abi = OB_STORE_ABI,
    .name = "mariadb",
    .size = sizeof(ob_mariadb),
    .connect = connect_store,
    .disconnect = disconnect_store,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .select = ob_mariadb_select,
    .remove = ob_mariadb_remove,
    .put = ob_mariadb_put,
    .read_intake = ob_mariadb_read_intake,
    .clear_intake = ob_mariadb_clear_intake,
};
