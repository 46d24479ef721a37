/* All subscriptions of a store, kept in memory for as long as its generation stays the same. */
#pragma once

#include "base/map.h"
#include "engine/definition.h"
#include "store/store.h"

typedef OB_LIST(ob_definition *) ob_definitions;

/* It starts zeroed, and serves one connection, whose error it shares. */
typedef struct {
  bool loaded;
  int64_t generation;
  ob_arena arena;
  ob_definitions all;
  ob_map by_id;

  ob_arena match_arena;
  ob_map matches; /* remembered, by a hash of tenant and type */
} ob_catalog;

/* Reads them again if the store's overview shows another generation. */
void ob_catalog_refresh(ob_catalog *catalog, ob_store *store, const ob_retry_policy *retry);
void ob_catalog_free(ob_catalog *catalog);

/* Borrowed until the next refresh, or NULL. */
static inline ob_definition *ob_catalog_get(const ob_catalog *catalog, int64_t id) {
  return ob_map_get(&catalog->by_id, id).pointer;
}

/* The subscriptions that take this event. Valid until the next call. */
ob_definitions ob_catalog_match(ob_catalog *catalog, const ob_event *event);
