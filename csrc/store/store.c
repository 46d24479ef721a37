#include "store/store.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_PATIENCE_MS = 5000, PAGE_ROWS = 4096, INTAKE_BYTES = 4 << 20 };

ob_store *ob_store_new(const ob_driver *driver, ob_store_options options) {
  ob_store *store = calloc(1, driver->size);
  if (!store) return NULL;
  store->driver = driver;
  store->options = options;
  store->arena.error = &store->error;
  store->patience_ms = DEFAULT_PATIENCE_MS;
  return store;
}

void ob_store_disconnect(ob_store *store, bool inherited) {
  if (store->connected) store->driver->disconnect(store, inherited);
  store->connected = store->in_transaction = false;
}

void ob_store_park(ob_store *store) {
  if (store->driver->embedded) ob_store_disconnect(store, false);
  else if (store->connected && store->driver->unwatch) store->driver->unwatch(store);
}

void ob_store_free(ob_store *store) {
  if (!store) return;
  ob_store_disconnect(store, false);
  ob_arena_free(&store->arena);
  free(store);
}

bool ob_store_ready(ob_store *store) {
  if (store->error.code == OB_UNAVAILABLE) ob_store_disconnect(store, false);
  store->error.code = OB_OK;
  ob_arena_reset(&store->arena);
  if (store->connected) return true;
  store->connected = true;
  store->driver->connect(store);
  if (!ob_store_ok(store)) ob_store_disconnect(store, false);
  return store->connected;
}

bool ob_store_begin(ob_store *store, ob_access access, ob_durability durability) {
  store->access = access;
  store->durability = durability;
  /* An old connection may have died unnoticed, which says nothing about a new one. */
  for (int tries = store->connected ? 2 : 1; tries > 0 && ob_store_ready(store); tries--) {
    store->in_transaction = access != OB_GLANCE;
    store->driver->begin(store);
    if (store->error.code != OB_UNAVAILABLE) break;
  }
  return ob_store_ok(store);
}

bool ob_store_end(ob_store *store, bool announce, ob_error *error) {
  if (store->in_transaction && ob_store_ok(store)) store->driver->commit(store, announce);
  if (store->error.code == OB_UNAVAILABLE) ob_store_disconnect(store, false);
  if (store->in_transaction && !ob_store_ok(store)) store->driver->rollback(store);
  store->in_transaction = false;
  return ob_store_ok(store) || ob_fail_with(error, &store->error);
}

static bool may_match(const ob_store *store, const ob_query *query, const ob_match *matches) {
  for (size_t i = 0; query->where[i].column; i++)
    if (query->where[i].test == OB_ONE_OF ? !matches[i].count : matches[i].low > matches[i].high)
      return false;
  return ob_store_ok(store);
}

ob_rows ob_store_select(ob_store *store, ob_query_id query, const ob_match *matches,
                        int64_t limit) {
  ob_rows rows = {0};
  if (limit > 0 && may_match(store, &ob_queries[query], matches))
    store->driver->select(store, &ob_queries[query], matches, limit, &rows);
  return ob_store_ok(store) ? rows : (ob_rows){0};
}

ob_rows ob_store_select_page(ob_store *store, ob_query_id query, ob_match *matches) {
  const ob_table *table = &ob_tables[ob_queries[query].table];
  const ob_column *key = table->columns;
  while (strcmp(key->name, ob_queries[query].where[0].column) != 0) key++;

  ob_rows rows = ob_store_select(store, query, matches, PAGE_ROWS);
  if (rows.count < PAGE_ROWS) {
    matches[0] = (ob_match)OB_BETWEEN(1, 0);
    return rows;
  }
  int64_t last = ob_integer_in(ob_record_at(table, rows.items, rows.count - 1), key);
  while (rows.count && ob_integer_in(ob_record_at(table, rows.items, rows.count - 1), key) == last)
    rows.count--;
  matches[0].low = last;
  if (rows.count) return rows;

  int64_t end = matches[0].high;
  matches[0].high = last;
  rows = ob_store_select(store, query, matches, OB_UNLIMITED);
  matches[0] = (ob_match)OB_BETWEEN(last + 1, end);
  return rows;
}

void ob_store_remove(ob_store *store, ob_query_id query, const ob_match *matches) {
  if (may_match(store, &ob_queries[query], matches))
    store->driver->remove(store, &ob_queries[query], matches);
}

void ob_store_put(ob_store *store, ob_table_id table, const void *records, size_t count) {
  if (count && ob_store_ok(store)) store->driver->put(store, &ob_tables[table], records, count);
}

ob_events ob_store_read_intake(ob_store *store) {
  ob_events events = {0};
  if (ob_store_ok(store)) store->driver->read_intake(store, PAGE_ROWS, INTAKE_BYTES, &events);
  return ob_store_ok(store) ? events : (ob_events){0};
}

void ob_store_clear_intake(ob_store *store) {
  if (ob_store_ok(store)) store->driver->clear_intake(store);
}

static bool usable(const ob_store *store) { return store->connected && ob_store_ok(store); }

int ob_store_watch(ob_store *store) {
  return usable(store) && store->driver->watch ? store->driver->watch(store) : -1;
}

bool ob_store_take_news(ob_store *store) {
  return usable(store) && store->driver->watch &&
         (store->driver->take_news(store) || !ob_store_ok(store));
}

bool ob_store_tidy(ob_store *store) {
  return usable(store) && store->driver->tidy && store->driver->tidy(store);
}

void *ob_store_add_row(ob_store *store, const ob_table *table, ob_rows *rows) {
  if (rows->count == rows->capacity &&
      !ob_grow(&store->arena, &rows->items, &rows->capacity, rows->count, 1, table->record_size))
    return NULL;
  return memset((char *)rows->items + rows->count++ * table->record_size, 0, table->record_size);
}

bool ob_store_accepts(ob_store *store, const char *where, int64_t version, bool name_taken) {
  if (version > OB_FORMAT_VERSION)
    return ob_fail(&store->error, OB_FORMAT,
                   "%s is in format %" PRId64
                   ", newer than this release reads (%d): upgrade outbox",
                   where, version, OB_FORMAT_VERSION);
  if (!version && name_taken)
    return ob_fail(&store->error, OB_FORMAT,
                   "%s has a svelty_outbox table that this library did not create: "
                   "rename it, or give the outbox another database",
                   where);
  if (!version && !store->options.create)
    return ob_fail(&store->error, OB_NOT_FOUND, "%s holds no outbox", where);
  return ob_store_ok(store);
}
