#include "engine/catalog.h"

#include "engine/positions.h"

enum { MOST_REMEMBERED = 16384 };

typedef struct {
  ob_text tenant, type;
  ob_definitions takers;
} match;

void ob_catalog_free(ob_catalog *catalog) {
  OB_EACH(definition, catalog->all) ob_definition_drop(*definition);
  ob_arena_free(&catalog->arena);
  ob_arena_free(&catalog->match_arena);
  *catalog = (ob_catalog){0};
}

static ob_definition *define(const ob_catalog *old, const ob_subscription *row, ob_store *store,
                             const ob_retry_policy *retry) {
  ob_definition *known = ob_catalog_get(old, row->id);
  if (known && ob_text_equal(known->row.definition, row->definition)) {
    known->row.lanes = row->lanes;
    known->row.paused = row->paused;
    return ob_definition_share(known);
  }
  ob_arena_mark mark = ob_arena_here(&store->arena);
  ob_definition *definition = ob_definition_new(row, retry, &store->arena);
  ob_arena_rewind(&store->arena, mark);
  return definition;
}

void ob_catalog_refresh(ob_catalog *catalog, ob_store *store, const ob_retry_policy *retry) {
  int64_t generation = store->overview.state.generation;
  if (!ob_store_ok(store) || (catalog->loaded && catalog->generation == generation)) return;

  ob_catalog fresh = {
      .generation = generation, .arena.error = &store->error, .match_arena.error = &store->error};
  ob_subscription_rows rows;
  ob_select(store, &rows, OB_SUBSCRIPTIONS_BY_ID, OB_UNLIMITED, OB_ANY);
  if (ob_reserve(&fresh.arena, &fresh.all, rows.count)) {
    OB_EACH(row, rows) {
      ob_definition *definition = define(catalog, row, store, retry);
      if (!definition) break;
      ob_push(&fresh.arena, &fresh.all, definition);
      ob_map_set_pointer(&fresh.arena, &fresh.by_id, row->id, definition);
    }
  }
  fresh.loaded = ob_store_ok(store);
  ob_catalog_free(catalog);
  *catalog = fresh;
}

ob_definitions ob_catalog_match(ob_catalog *catalog, const ob_event *event) {
  int64_t key = (int64_t)ob_hash(event->type, ob_hash(event->tenant, 0));
  const match *known = ob_map_get(&catalog->matches, key).pointer;
  if (known && ob_text_equal(known->type, event->type) &&
      ob_text_equal(known->tenant, event->tenant))
    return known->takers;

  ob_arena *arena = &catalog->match_arena;
  if (catalog->matches.count >= MOST_REMEMBERED) {
    ob_arena_reset(arena);
    catalog->matches = (ob_map){0};
  }
  match found = {ob_copy(arena, event->tenant), ob_copy(arena, event->type), {0}};
  OB_EACH(definition, catalog->all) {
    if (ob_definition_matches(*definition, event)) ob_push(arena, &found.takers, *definition);
  }
  match *kept = ob_alloc(arena, sizeof *kept);
  if (kept && !arena->error->code) {
    *kept = found;
    ob_map_set_pointer(arena, &catalog->matches, key, kept);
  }
  return found.takers;
}
