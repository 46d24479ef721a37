#include "engine/session.h"

enum { PAGE_POSITIONS = 4096 };

static bool allows(ob_text wanted, ob_text actual) {
  return !wanted.size || ob_text_equal(wanted, actual);
}

bool ob_filter_matches(const ob_filter *filter, const ob_event *event) {
  return allows(filter->id, event->id) && allows(filter->tenant, event->tenant) &&
         allows(filter->aggregate_type, event->aggregate_type) &&
         allows(filter->aggregate_id, event->aggregate_id) &&
         (!filter->type.size || ob_pattern_matches(filter->type, event->type)) &&
         event->created_at >= filter->since && event->created_at < filter->until;
}

bool ob_filter_matches_all(const ob_filter *filter) {
  return !(filter->id.size || filter->tenant.size || filter->aggregate_type.size ||
           filter->aggregate_id.size || filter->type.size) &&
         filter->since == INT64_MIN && filter->until == INT64_MAX;
}

void ob_session_look(ob_session session) {
  ob_store_begin(session.store, OB_SNAPSHOT, OB_REDOABLE);
  ob_catalog_refresh(session.catalog, session.store, &session.setup->retry);
}

ob_subscription ob_session_subscription(ob_session session, ob_text name) {
  ob_subscription_rows rows;
  ob_select(session.store, &rows, OB_SUBSCRIPTIONS_BY_NAME, 1, OB_AMONG_TEXTS(&name, 1));
  if (rows.count) return rows.items[0];
  ob_fail(&session.store->error, OB_NOT_FOUND, "there is no subscription %.*s", OB_SHOW(name));
  return (ob_subscription){0};
}

ob_definition *ob_session_definition(ob_session session, ob_text name) {
  ob_catalog_refresh(session.catalog, session.store, &session.setup->retry);
  if (!name.size) return NULL;
  return ob_catalog_get(session.catalog, ob_session_subscription(session, name).id);
}

void ob_visit_backlog(ob_store *store, int64_t subscription, ob_match blocks, ob_row_visitor *visit,
                      void *context) {
  ob_match lanes = ob_lanes_of(subscription);
  int64_t first = ob_max(blocks.low, 0), last = ob_min(blocks.high, ob_block_of(OB_NEVER));
  ob_match queue[] = {OB_BETWEEN(first, last), lanes};
  ob_match retries[] = {OB_BETWEEN(first * OB_BLOCK_SIZE, (last + 1) * OB_BLOCK_SIZE - 1), lanes,
                        OB_ANY};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_queue_rows rows; ob_select_page(store, &rows, OB_QUEUE_BY_BLOCK, queue);) {
    OB_EACH(row, rows) visit(context, row->lane, row->block, row->mask, false);
    ob_arena_rewind(&store->arena, mark);
  }
  for (ob_retry_rows rows; ob_select_page(store, &rows, OB_RETRIES_BY_POSITION, retries);) {
    OB_EACH(row, rows) {
      visit(context, row->lane, ob_block_of(row->position), ob_bit_of(row->position),
            row->state == OB_DEAD);
    }
    ob_arena_rewind(&store->arena, mark);
  }
}

typedef struct {
  ob_arena *arena;
  ob_backlog backlog;
} gathering;

static void gather(void *context, int64_t lane, int64_t block, int64_t mask, bool dead) {
  (void)lane;
  gathering *self = context;
  ob_positions_merge(self->arena, dead ? &self->backlog.dead : &self->backlog.pending, block, mask);
}

ob_backlog ob_read_backlog(ob_store *store, ob_arena *arena, int64_t subscription,
                           ob_match blocks) {
  gathering self = {.arena = arena};
  ob_visit_backlog(store, subscription, blocks, gather, &self);
  return self.backlog;
}

ob_events ob_next_headers(ob_store *store, const ob_positions *set, ob_integers *blocks) {
  ob_integers positions = {0};
  for (; blocks->count && positions.count < PAGE_POSITIONS; blocks->items++, blocks->count--) {
    OB_EACH_POSITION(position, *blocks->items, ob_positions_in(set, *blocks->items)) {
      ob_push(&store->arena, &positions, position);
    }
  }
  ob_events headers;
  ob_select(store, &headers, OB_HEADERS_AT, OB_UNLIMITED, OB_AMONG(positions));
  return headers;
}
