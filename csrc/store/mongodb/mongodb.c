/* Connections and transactions, and the driver that names all the parts. */
#include "store/mongodb/connection.h"

/* Until a change stream is open. */
enum { POLL_MS = 100 };

static void connect_store(ob_store *store) {
  ob_mongodb *self = (ob_mongodb *)store;
  ob_link *link = &self->link;
  link->error = &store->error;
  store->poll_ms = POLL_MS;
  if (!ob_link_open(link, store->options.url, "store", OB_REPLY_TIMEOUT_MS)) return;
  store->database = link->database;
  for (size_t i = 0; i < OB_TABLE_COUNT; i++)
    self->collections[i] =
        mongoc_client_get_collection(link->client, link->database, ob_tables[i].name);
  self->intake.collection = mongoc_client_get_collection(link->client, link->database, OB_INTAKE);
  ob_orphans_end(&self->orphans, link);
  ob_mongodb_migrate(self);
}

static void disconnect_store(ob_store *store, bool inherited) {
  ob_mongodb *self = (ob_mongodb *)store;
  ob_mongodb_close_watcher(self);
  ob_mongodb_close_hosts(self, inherited);
  /* The cursors of a client that was reset are dropped without a word. */
  if (self->link.client && (inherited || self->link.is_broken))
    mongoc_client_reset(self->link.client);
  ob_mongodb_rewind_intake(self);
  mongoc_collection_destroy(self->intake.collection);
  for (size_t i = 0; i < OB_TABLE_COUNT; i++) mongoc_collection_destroy(self->collections[i]);
  ob_orphans_add(&self->orphans, &self->link);
  ob_link_close(&self->link, inherited);
  store->database = NULL;
  *self = (ob_mongodb){.base = *store, .hosts = self->hosts, .orphans = self->orphans};
}

/* Outside a transaction the head is read after the state, so it is never behind what was routed. */
static bson_t *overview_command(bool with_intake) {
  // clang-format off
  bson_t *command = BCON_NEW("aggregate", BCON_UTF8(ob_tables[OB_STATE].name), "cursor", "{", "}");
  bson_t stages;
  BSON_APPEND_ARRAY_BEGIN(command, "pipeline", &stages);
  BCON_APPEND(&stages,
    "0", "{", "$set", "{", "now", "{", "$toLong", "$$NOW", "}", "}", "}",
    "1", "{", "$lookup", "{", "from", BCON_UTF8(ob_tables[OB_HEAD].name),
                              "pipeline", "[", "]", "as", "head", "}", "}");
  if (with_intake)
    BCON_APPEND(&stages,
      "2", "{", "$lookup", "{", "from", OB_INTAKE, "as", "intake", "pipeline", "[",
        "{", "$limit", BCON_INT32(1), "}", "{", "$count", "count", "}", "]", "}", "}");
  // clang-format on
  bson_append_array_end(command, &stages);
  return command;
}

static void read_overview(ob_mongodb *self) {
  const bson_t *reply = ob_link_run(&self->link, overview_command(self->base.access == OB_GLANCE));
  bson_iter_t found;
  if (!ob_bson_find(reply, "cursor.firstBatch.0.head.0", &found) ||
      !ob_bson_find(reply, "cursor.firstBatch.0", &found)) {
    ob_fail(&self->base.error, OB_FORMAT, "%s has lost its state", self->link.database);
    return;
  }
  bson_t view;
  const bson_t *document = ob_bson_view(&found, &view);
  ob_overview *overview = &self->base.overview;
  ob_mongodb_read_record(self, &ob_tables[OB_STATE], document, &overview->state);
  overview->head = ob_bson_integer(document, "head.0.position");
  overview->now = ob_bson_integer(document, "now");
  overview->has_intake = ob_bson_integer(document, "intake.0.count") > 0;
}

static void begin(ob_store *store) {
  ob_mongodb *self = (ob_mongodb *)store;
  if (store->access == OB_SNAPSHOT) ob_link_begin(&self->link, OB_READS);
  else if (store->access != OB_GLANCE) ob_mongodb_lock(self);
  read_overview(self);
}

static void commit(ob_store *store, bool announce) {
  ob_mongodb *self = (ob_mongodb *)store;
  ob_mongodb_rewind_intake(self);
  if (announce) ob_mongodb_announce(self);
  ob_link_commit(&self->link);
}

static void rollback(ob_store *store) {
  ob_mongodb *self = (ob_mongodb *)store;
  ob_mongodb_rewind_intake(self);
  ob_link_abort(&self->link);
}

const ob_driver ob_mongodb_driver = {
    .abi = OB_STORE_ABI,
    .name = "mongodb",
    .size = sizeof(ob_mongodb),
    .connect = connect_store,
    .disconnect = disconnect_store,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .select = ob_mongodb_select,
    .remove = ob_mongodb_remove,
    .put = ob_mongodb_put,
    .read_intake = ob_mongodb_read_intake,
    .clear_intake = ob_mongodb_clear_intake,
    .watch = ob_mongodb_watch,
    .take_news = ob_mongodb_take_news,
    .unwatch = ob_mongodb_unwatch,
    .serve_host = ob_mongodb_serve_host,
};
