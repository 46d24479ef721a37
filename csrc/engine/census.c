#include "engine/census.h"

#include "engine/append.h"
#include "engine/ledger.h"
#include "engine/sweep.h"

enum { SECOND_MS = 1000 };

typedef struct {
  ob_session session;
  ob_text tenant;
  ob_census *census;
  ob_map shares; /* by subscription */
  ob_backlog backlog;
} count;

static void note_oldest(int64_t *oldest, int64_t value) {
  if (!*oldest || value < *oldest) *oldest = value;
}

static void count_row(void *context, int64_t lane, int64_t block, int64_t mask, bool dead) {
  count *self = context;
  ob_positions_merge(self->session.arena, dead ? &self->backlog.dead : &self->backlog.pending,
                     block, mask);
  ob_share *share = ob_map_get(&self->shares, ob_subscription_of(lane)).pointer;
  if (!share || !mask) return;
  *(dead ? &share->dead : &share->backlog) += ob_count_bits(mask);
  if (!dead) note_oldest(&share->oldest_position, ob_first_in(block, mask));
}

static void date_oldest(count *self) {
  ob_arena *arena = self->session.arena;
  ob_integers positions = {0};
  ob_events headers;
  ob_map created = {0};
  OB_EACH(share, self->census->shares) ob_push(arena, &positions, share->oldest_position);
  ob_integers_order(&positions);
  ob_select(self->session.store, &headers, OB_HEADERS_AT, OB_UNLIMITED, OB_AMONG(positions));
  OB_EACH(header, headers) {
    ob_map_set_number(arena, &created, header->position, header->created_at);
    note_oldest(&self->census->oldest_at, header->created_at);
  }
  OB_EACH(share, self->census->shares) {
    share->oldest_at = ob_map_get(&created, share->oldest_position).number;
  }
}

/* While only one subscription has a backlog, no event is in it twice, and its lanes' totals tell.
 */
static bool count_by_totals(count *self) {
  ob_lane_rows lanes;
  int64_t total = 0;
  ob_select(self->session.store, &lanes, OB_LANES_BY_DUE, OB_MOST_LANES + 1,
            OB_BETWEEN(0, OB_NEVER - 1));
  OB_EACH(lane, lanes) {
    if (ob_subscription_of(lane->lane) != ob_subscription_of(lanes.items->lane)) return false;
    total += lane->queued + lane->waiting;
  }
  self->census->pending += total;
  return true;
}

static void count_routed(count *self) {
  ob_store *store = self->session.store;
  ob_census *census = self->census;
  ob_visit_backlog(store, 0, (ob_match)OB_ANY, count_row, self);
  date_oldest(self);
  const ob_positions *pending = &self->backlog.pending, *dead = &self->backlog.dead;
  ob_integers blocks = ob_map_keys(self->session.arena, dead);
  OB_EACH(block, blocks) {
    census->failed +=
        ob_count_bits(ob_positions_in(dead, *block) & ~ob_positions_in(pending, *block));
  }
  blocks = ob_map_keys(self->session.arena, pending);
  if (!self->tenant.size) {
    OB_EACH(block, blocks) census->pending += ob_count_bits(ob_positions_in(pending, *block));
  }
  const ob_state *state = &store->overview.state;
  census->delivered = state->routed - state->pruned - census->pending - census->failed;

  ob_arena_mark mark = ob_arena_here(&store->arena);
  while (self->tenant.size && blocks.count) {
    ob_events headers = ob_next_headers(store, pending, &blocks);
    OB_EACH(header, headers) census->pending += ob_text_equal(header->tenant, self->tenant);
    ob_arena_rewind(&store->arena, mark);
  }
}

/* Counts events that have no delivery rows yet, as the router will see them. Returns how many. */
static int64_t count_unrouted(count *self, ob_events events) {
  int64_t counted = 0;
  OB_EACH(event, events) {
    if (self->tenant.size && !ob_text_equal(event->tenant, self->tenant)) continue;
    counted++;
    note_oldest(&self->census->oldest_at, event->created_at);
    if (!self->census->by_subscription) continue;
    ob_definitions takers = ob_catalog_match(self->session.catalog, event);
    ob_history_add_unrouted(&self->census->history, event, takers);
    OB_EACH(taker, takers) {
      ob_share *share = ob_map_get(&self->shares, (*taker)->row.id).pointer;
      if (!share) continue;
      share->backlog++;
      note_oldest(&share->oldest_at, event->created_at);
    }
  }
  self->census->pending += counted;
  return counted;
}

static void count_log(count *self) {
  ob_store *store = self->session.store;
  ob_match range[] = {OB_BETWEEN(store->overview.state.routed + 1, store->overview.head)};
  if (!self->tenant.size && !self->census->by_subscription) {
    self->census->pending += range[0].high - range[0].low + 1;
    return;
  }
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_events events; ob_select_page(store, &events, OB_LABELS_FORWARD, range);) {
    count_unrouted(self, events);
    ob_arena_rewind(&store->arena, mark);
  }
}

static void count_intake(count *self) {
  ob_store *store = self->session.store;
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_events events; (events = ob_store_read_intake(store)).count;) {
    ob_admit(store, &events, self->census->now);
    ob_drop_repeats(store, &events);
    self->census->intake += count_unrouted(self, events);
    ob_arena_rewind(&store->arena, mark);
  }
}

static ob_spool_report count_spool(count *self, const ob_spool_file *file) {
  ob_store *store = self->session.store;
  ob_spool_report report = {.path = ob_text_of(file->path), .foreign = file->foreign};
  ob_spool spool;
  ob_error error = {0};
  if (!ob_spool_open(&spool, file->path, &report.orphaned, &error)) {
    if (error.code == OB_NOT_FOUND) report.path.size = 0;
    else report.problem = ob_copy(self->session.arena, ob_text_of(error.message));
    return report;
  }
  ob_arena_mark mark = ob_arena_here(&store->arena);
  int64_t end = ob_spool_written(&spool), offset = ob_spool_mark_of(store, &spool);
  for (offset = ob_max(offset, end - spool.capacity); offset < end && ob_store_ok(store);) {
    ob_spool_batch batch = ob_spool_read(&spool, offset, &store->arena);
    if (batch.may_repeat) ob_drop_repeats(store, &batch.events);
    report.events += count_unrouted(self, batch.events);
    offset = batch.end;
    ob_arena_rewind(&store->arena, mark);
  }
  ob_spool_close(&spool);
  return report;
}

static void add_to_rate(void *context, const ob_sample *sample) {
  count *self = context;
  int64_t now = self->census->now, first_minute = ob_minute_of(now) - 1;
  ob_share *share = ob_map_get(&self->shares, ob_subscription_of(sample->lane)).pointer;
  if (!share || sample->minute < first_minute) return;
  int64_t since = ob_minute_start(first_minute), created_at = share->subscription.created_at;
  if (created_at > since && created_at <= now) since = created_at; /* clocks may differ */
  share->rate += (double)sample->delivered * SECOND_MS / (double)ob_max(now - since, SECOND_MS);
}

static void list_shares(count *self) {
  ob_arena *arena = self->session.arena;
  ob_census *census = self->census;
  OB_EACH(definition, self->session.catalog->all) {
    ob_subscription row = (*definition)->row;
    row.name = ob_copy(arena, row.name);
    row.definition = ob_copy(arena, row.definition);
    ob_push(arena, &census->shares, (ob_share){.subscription = row});
  }
  OB_EACH(share, census->shares) {
    ob_map_set_pointer(arena, &self->shares, share->subscription.id, share);
  }
  ob_select(self->session.store, &census->lanes, OB_LANES_BY_KEY, OB_UNLIMITED, OB_ANY);
  ob_visit_samples(self->session.store, ob_minute_of(census->now) - 1, census->lanes, add_to_rate,
                   self);
}

bool ob_take_census(ob_session session, ob_text tenant, ob_census *census, ob_error *error) {
  count self = {.session = session, .tenant = tenant, .census = census};
  ob_session_look(session);
  census->head = session.store->overview.head;
  census->now = ob_clock_now(&session.setup->clock);
  census->steady_now = ob_steady_now(session.store, session.setup);
  if (census->by_subscription) list_shares(&self);
  census->history = ob_history_begin(session, census->now, census->minutes, census->history_of);
  if (tenant.size || census->by_subscription || !count_by_totals(&self)) count_routed(&self);
  count_log(&self);
  count_intake(&self);
  ob_spool_files files = ob_find_spools(session.store, session.setup, session.arena);
  OB_EACH(file, files) {
    if (!file->foreign) census->buffered += count_spool(&self, file).events;
  }
  ob_history_finish(&census->history, census->lanes);
  return ob_store_end(session.store, false, error);
}

bool ob_report_spools(ob_session session, ob_spool_reports *reports, ob_error *error) {
  count self = {.session = session, .census = &(ob_census){0}};
  ob_session_look(session);
  ob_spool_files files = ob_find_spools(session.store, session.setup, session.arena);
  OB_EACH(file, files) {
    ob_spool_report report = count_spool(&self, file);
    if (report.path.size) ob_push(session.arena, reports, report);
  }
  return ob_store_end(session.store, false, error);
}
