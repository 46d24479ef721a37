/* A lock is a transaction's first write, to the head's or the state's document. MongoDB refuses a
 * second writer at once, so waiting means trying again.
 *
 * A transaction outlives its connection, by up to a minute. So whoever waits for long ends those
 * whose process has fallen silent. That is always safe: an ended transaction cannot commit. */
#include "base/clock.h"
#include "store/mongodb/connection.h"

enum {
  PAUSE_US = 4000,
  EAGER_PAUSE_US = 250,
  EAGER_FROM_MS = 30,
  EAGER_UNTIL_MS = 300, /* beyond, the holder is stuck or has long work */
  LOOK_EVERY_MS = 100,
  STALE_MS = 2000, /* of silence */
};

static bool count_up(ob_mongodb *self, const char *field) {
  const ob_table *table = &ob_tables[self->base.access == OB_APPEND ? OB_HEAD : OB_STATE];
  // clang-format off
  return ob_link_run(&self->link, BCON_NEW(
    "update", BCON_UTF8(table->name),
    "updates", "[", "{", "q", "{", "_id", BCON_INT64(1), "}",
                         "u", "{", "$inc", "{", field, BCON_INT64(1), "}", "}", "}", "]"));
  // clang-format on
}

void ob_mongodb_announce(ob_mongodb *self) { count_up(self, "news"); }

/* The transactions of this store's boxes that hold a lock and await their next command. */
static const bson_t *find_holders(ob_mongodb *self) {
  // clang-format off
  return ob_link_admin(&self->link, BCON_NEW(
    "aggregate", BCON_INT32(1), "cursor", "{", "}", "pipeline", "[",
      "{", "$currentOp", "{", "allUsers", BCON_BOOL(!self->contention.sees_only_own_user), "}", "}",
      "{", "$match", "{", "type", "idleSession", "appName", BCON_UTF8(ob_link_name(&self->link)),
        "transaction.parameters.readConcern.level", OB_WRITERS_CONCERN, "}", "}",
      "{", "$project", "{", "lsid", BCON_BOOL(true), "number", "$transaction.parameters.txnNumber",
        "activity", "$transaction.timeActiveMicros", "}", "}", "]"));
  // clang-format on
}

static ob_suspect suspect(const ob_contention *contention, const bson_t *holder, int64_t now) {
  uint64_t fingerprint = ob_hash((ob_text){(const char *)bson_get_data(holder), holder->len}, 0);
  for (size_t i = 0; i < OB_COUNT(contention->suspects); i++)
    if (contention->suspects[i].fingerprint == fingerprint) return contention->suspects[i];
  return (ob_suspect){fingerprint, now};
}

static void end_session(ob_mongodb *self, const bson_t *holder) {
  bson_iter_t session;
  if (ob_bson_find(holder, "lsid", &session))
    ob_link_admin(&self->link, BCON_NEW("killSessions", "[", BCON_ITER(&session), "]"));
}

static void judge_holders(ob_mongodb *self, const bson_t *found, int64_t now) {
  bson_iter_t list, item;
  if (!ob_bson_find(found, "cursor.firstBatch", &list)) return;
  const ob_contention before = self->contention;
  bson_iter_recurse(&list, &item);
  for (size_t i = 0; i < OB_COUNT(before.suspects) && bson_iter_next(&item); i++) {
    bson_t view;
    const bson_t *holder = ob_bson_view(&item, &view);
    ob_suspect *kept = &self->contention.suspects[i];
    *kept = suspect(&before, holder, now);
    if (now - kept->since >= STALE_MS) end_session(self, holder);
  }
}

/* A user who may not do this only waits longer. */
static void end_abandoned_transactions(ob_mongodb *self, int64_t now) {
  enum { UNAUTHORIZED = 13 };
  const bson_t *reply = find_holders(self);
  if (reply) {
    bson_t found;
    bson_copy_to(reply, &found);
    judge_holders(self, &found, now);
    bson_destroy(&found);
  }
  self->contention.looked_at = now;
  if (ob_store_ok(&self->base) || self->link.is_broken) return;
  self->contention.sees_only_own_user |= self->link.code == UNAUTHORIZED;
  self->base.error.code = OB_OK;
}

/* An append that may be lost is what `sync = "normal"` asks for. All else waits for a majority, or
 * a worker could deliver an event that a change of primary then undoes. */
static bool try_lock(ob_mongodb *self) {
  const ob_store *store = &self->base;
  bool is_loose = store->access == OB_APPEND && store->durability == OB_REDOABLE;
  return ob_link_begin(&self->link, is_loose ? OB_WRITES_LOOSELY : OB_WRITES) &&
         count_up(self, "locks");
}

/* The server keeps no queue. So that none starves, whoever has waited for a while tries more often
 * than those who have just come. */
static int64_t pause_us(int64_t waited_ms) {
  return waited_ms >= EAGER_FROM_MS && waited_ms < EAGER_UNTIL_MS ? EAGER_PAUSE_US : PAUSE_US;
}

void ob_mongodb_lock(ob_mongodb *self) {
  ob_error *error = &self->base.error;
  ob_contention *contention = &self->contention;
  for (int64_t began = ob_steady_ms(); !try_lock(self);) {
    if (error->code != OB_BUSY) return;
    error->code = OB_OK;
    ob_link_abort(&self->link);
    int64_t now = ob_steady_ms();
    if (!contention->looked_at) contention->looked_at = now;
    if (now - contention->looked_at >= LOOK_EVERY_MS) end_abandoned_transactions(self, now);
    if (now - began >= self->base.patience_ms)
      ob_fail(error, OB_BUSY, "%s is locked by another process", self->link.database);
    if (error->code) return;
    ob_sleep_us(pause_us(now - began));
  }
  contention->looked_at = 0;
}
