#include "engine/subscriptions.h"

#include "engine/router.h"

bool ob_subscription_read(ob_session session, ob_text name, ob_subscription *row, ob_error *error) {
  ob_store_begin(session.store, OB_GLANCE, OB_REDOABLE);
  *row = ob_session_subscription(session, name);
  return ob_store_end(session.store, false, error);
}

static void enqueue_matching(ob_ledger *ledger, const ob_definition *definition, ob_events events) {
  OB_EACH(event, events) {
    if (ob_definition_matches(definition, event)) ob_ledger_enqueue(ledger, definition, event);
  }
}

/* Both cover only what has been routed. The router brings the rest. */
static void take_history(ob_ledger *ledger, const ob_definition *definition) {
  ob_store *store = ledger->store;
  ob_match range[] = {OB_BETWEEN(1, ledger->state.routed)};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_events events; ob_select_page(store, &events, OB_HEADERS_FORWARD, range);) {
    enqueue_matching(ledger, definition, events);
    ob_arena_rewind(&store->arena, mark);
  }
}

static void take_pending(ob_ledger *ledger, const ob_definition *definition) {
  ob_store *store = ledger->store;
  ob_backlog backlog = ob_read_backlog(store, &ledger->arena, 0, (ob_match)OB_ANY);
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_integers blocks = ob_map_keys(&ledger->arena, &backlog.pending); blocks.count;) {
    enqueue_matching(ledger, definition, ob_next_headers(store, &backlog.pending, &blocks));
    ob_arena_rewind(&store->arena, mark);
  }
}

static void wake_lanes(ob_ledger *ledger, int64_t subscription) {
  ob_lane_rows lanes;
  ob_select(ledger->store, &lanes, OB_LANES_BY_KEY, OB_UNLIMITED, ob_lanes_of(subscription));
  ob_ledger_know_lanes(ledger, lanes);
  OB_EACH(lane, lanes) ob_ledger_end_outage(ledger, lane->lane);
}

bool ob_subscription_define(ob_session session, ob_text name, ob_text text, ob_text previous,
                            bool from_start, ob_error *error) {
  ob_store *store = session.store;
  ob_ledger ledger;
  ob_ledger_begin(&ledger, store, session.setup, OB_DURABLE);
  ob_subscription_rows stored;
  ob_select(store, &stored, OB_SUBSCRIPTIONS_BY_NAME, 1, OB_AMONG_TEXTS(&name, 1));
  ob_subscription row = {.id = ledger.state.serial, .name = name, .created_at = ledger.wall};
  if (stored.count) row = stored.items[0];
  if (!ob_text_equal(row.definition, previous))
    ob_fail(&store->error, OB_CONFLICT, "%.*s was changed by another process", OB_SHOW(name));
  row.definition = text;

  ob_definition *definition =
      ob_store_ok(store) ? ob_definition_new(&row, &session.setup->retry, &store->arena) : NULL;
  if (definition) {
    if (!ob_resize_lanes(&ledger, definition))
      ob_ledger_put_subscription(&ledger, &definition->row);
    if (stored.count) wake_lanes(&ledger, row.id); /* the change may be the cure */
    else if (from_start) take_history(&ledger, definition);
    else take_pending(&ledger, definition);
  }
  ob_definition_drop(definition);
  return ob_ledger_commit(&ledger, error);
}

bool ob_subscription_pause(ob_session session, ob_text name, bool paused, ob_error *error) {
  ob_ledger ledger;
  ob_ledger_begin(&ledger, session.store, session.setup, OB_DURABLE);
  ob_subscription row = ob_session_subscription(session, name);
  row.paused = paused;
  ob_ledger_put_subscription(&ledger, &row);
  if (!paused) wake_lanes(&ledger, row.id);
  return ob_ledger_commit(&ledger, error);
}

typedef struct {
  ob_ledger *ledger;
  int64_t count;
} discarding;

static void discard_row(void *context, int64_t lane, int64_t block, int64_t mask, bool dead) {
  (void)dead;
  discarding *self = context;
  ob_ledger_receipt(self->ledger, ob_subscription_of(lane), block, mask, true);
  self->count += ob_count_bits(mask);
}

/* Events that were not routed yet would have been its deliveries too. */
static void discard_unrouted(discarding *self, const ob_definition *definition) {
  ob_store *store = self->ledger->store;
  ob_match range[] = {OB_BETWEEN(self->ledger->state.routed + 1, self->ledger->head)};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_events events; ob_select_page(store, &events, OB_HEADERS_FORWARD, range);) {
    OB_EACH(event, events) self->count += ob_definition_matches(definition, event);
    ob_arena_rewind(&store->arena, mark);
  }
}

bool ob_subscription_remove(ob_session session, ob_text name, int64_t *discarded, ob_error *error) {
  ob_store *store = session.store;
  ob_ledger ledger;
  discarding self = {&ledger, 0};
  ob_ledger_begin(&ledger, store, session.setup, OB_DURABLE);
  const ob_definition *definition = ob_session_definition(session, name);
  if (definition) {
    int64_t id = definition->row.id;
    ob_match lanes = ob_lanes_of(id);
    ob_visit_backlog(store, id, (ob_match)OB_ANY, discard_row, &self);
    /* With no subscription left, they stay pending for the next one. */
    if (session.catalog->all.count > 1) discard_unrouted(&self, definition);
    ob_remove(store, OB_QUEUE_BY_BLOCK, OB_ANY, lanes);
    ob_remove(store, OB_RETRIES_BY_POSITION, OB_ANY, lanes, OB_ANY);
    ob_remove(store, OB_LANES_BY_KEY, lanes);
    ob_remove(store, OB_SUBSCRIPTIONS_BY_ID, OB_IS(id));
    ob_ledger_new_generation(&ledger);
  }
  *discarded = self.count;
  return ob_ledger_commit(&ledger, error);
}
