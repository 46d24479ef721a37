#include "engine/search.h"

#include "engine/ledger.h"

enum { FIRST_PAGE = 64, LARGEST_PAGE = 4096, DOSSIER_BYTES = 8 << 20 };

typedef struct {
  ob_session session;
  ob_search *search;
  const ob_definition *only;
  ob_backlog backlog;
  ob_positions troubled; /* those that are retrying, or dead, as the filter asks */
  ob_integers found;
  int64_t bytes, scanned;
} finder;

static bool is_full(const finder *self) {
  return (int64_t)self->found.count >= self->search->limit || self->bytes >= DOSSIER_BYTES ||
         self->scanned >= self->search->scan || !ob_store_ok(self->session.store);
}

static ob_status status_of(const finder *self, int64_t position) {
  if (position > self->session.store->overview.state.routed ||
      ob_positions_has(&self->backlog.pending, position))
    return OB_PENDING;
  return ob_positions_has(&self->backlog.dead, position) ? OB_FAILED_STATUS : OB_DELIVERED_STATUS;
}

static bool has_wanted_status(const finder *self, int64_t position) {
  ob_status wanted = self->search->filter.status;
  if (wanted >= OB_RETRYING_STATUS) return ob_positions_has(&self->troubled, position);
  return !wanted || wanted == status_of(self, position);
}

static void take(finder *self, int64_t position, int64_t size) {
  ob_push(self->session.arena, &self->found, position);
  self->bytes += size;
}

/* Returns whether it got through them all. */
static bool consider(finder *self, ob_events headers, bool reversed) {
  const ob_filter *filter = &self->search->filter;
  for (size_t i = 0; i < headers.count; i++) {
    if (is_full(self)) return false;
    const ob_event *header = &headers.items[reversed ? headers.count - 1 - i : i];
    self->search->progress.cursor = header->position;
    self->scanned++;
    if (ob_filter_matches(filter, header) &&
        (!self->only || ob_definition_matches(self->only, header)) &&
        has_wanted_status(self, header->position))
      take(self, header->position, header->size);
  }
  return true;
}

/* What is left of a range, beyond the cursor. */
static ob_match remaining(const finder *self, int64_t low, int64_t high) {
  int64_t cursor = self->search->progress.cursor;
  if (self->search->ascending) return (ob_match)OB_BETWEEN(ob_max(low, cursor + 1), high);
  return (ob_match)OB_BETWEEN(low, cursor ? ob_min(high, cursor - 1) : high);
}

/* Moves the cursor past positions that their status rules out, which costs no read. */
static void skip_unwanted(finder *self, ob_match range) {
  int64_t step = self->search->ascending ? 1 : -1;
  for (int64_t next = step > 0 ? range.low : range.high;
       next >= range.low && next <= range.high && !has_wanted_status(self, next); next += step)
    self->search->progress.cursor = next;
}

/* These two return whether they got to their end. */
static bool scan_log(finder *self, int64_t low, int64_t high) {
  ob_store *store = self->session.store;
  ob_query_id query = self->search->ascending ? OB_HEADERS_FORWARD : OB_HEADERS_BACKWARD;
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (int64_t page = FIRST_PAGE;; page = ob_min(page * 4, LARGEST_PAGE)) {
    skip_unwanted(self, remaining(self, low, high));
    ob_events headers;
    ob_select(store, &headers, query, page, remaining(self, low, high));
    bool finished = consider(self, headers, false);
    ob_arena_rewind(&store->arena, mark);
    if (!finished || (int64_t)headers.count < page) return finished;
  }
}

static bool scan_set(finder *self, const ob_positions *set) {
  ob_store *store = self->session.store;
  bool ascending = self->search->ascending;
  ob_integers blocks = ob_map_keys(self->session.arena, set);
  ob_match range = remaining(self, 1, OB_NEVER);
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (size_t i = 0; i < blocks.count;) {
    ob_integers positions = {0};
    for (; i < blocks.count && positions.count < FIRST_PAGE + (size_t)self->scanned % LARGEST_PAGE;
         i++) {
      int64_t block = blocks.items[ascending ? i : blocks.count - 1 - i];
      OB_EACH_POSITION(position, block, ob_positions_in(set, block)) {
        if (position >= range.low && position <= range.high)
          ob_push(&store->arena, &positions, position);
      }
    }
    ob_integers_order(&positions);
    ob_events headers;
    ob_select(store, &headers, OB_HEADERS_AT, OB_UNLIMITED, OB_AMONG(positions));
    bool finished = consider(self, headers, !ascending);
    ob_arena_rewind(&store->arena, mark);
    if (!finished) return false;
  }
  return true;
}

static void read_troubled(finder *self, int64_t subscription, bool dead) {
  ob_store *store = self->session.store;
  int64_t state = dead ? OB_DEAD : OB_WAITING;
  ob_match matches[] = {OB_FROM(0), ob_lanes_of(subscription), OB_IS(state)};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_retry_rows rows; ob_select_page(store, &rows, OB_RETRIES_BY_POSITION, matches);) {
    OB_EACH(row, rows) {
      if (dead || row->attempts)
        ob_positions_add(self->session.arena, &self->troubled, row->position);
    }
    ob_arena_rewind(&store->arena, mark);
  }
}

/* With a subscription in the filter, the status is that of its own delivery. */
static bool find_by_filter(finder *self) {
  ob_store *store = self->session.store;
  const ob_filter *filter = &self->search->filter;
  int64_t routed = store->overview.state.routed, head = store->overview.head;
  self->only = ob_session_definition(self->session, filter->subscription);
  int64_t subscription = self->only ? self->only->row.id : 0;
  if (filter->status >= OB_RETRYING_STATUS)
    read_troubled(self, subscription, filter->status == OB_DEAD_STATUS);
  else if (filter->status)
    self->backlog = ob_read_backlog(store, self->session.arena, subscription, (ob_match)OB_ANY);
  if (filter->id.size) {
    ob_events headers;
    ob_select(store, &headers, OB_HEADERS_BY_ID, 1, OB_AMONG_TEXTS(&filter->id, 1));
    return consider(self, headers, false);
  }
  if (filter->status >= OB_RETRYING_STATUS) return scan_set(self, &self->troubled);
  if (filter->status == OB_FAILED_STATUS) return scan_set(self, &self->backlog.dead);
  if (filter->status == OB_DELIVERED_STATUS) return scan_log(self, 1, routed);
  if (filter->status == OB_ANY_STATUS) return scan_log(self, 1, head);
  if (self->search->ascending)
    return scan_set(self, &self->backlog.pending) && scan_log(self, routed + 1, head);
  return scan_log(self, routed + 1, head) && scan_set(self, &self->backlog.pending);
}

static bool find_dead_letters(finder *self) {
  ob_progress *progress = &self->search->progress;
  ob_retry_rows letters = ob_next_dead_letters(self->session, &self->search->filter, progress);
  int64_t last = 0;
  OB_EACH(letter, letters) {
    if (letter->position == last) continue;
    if (is_full(self)) {
      progress->cursor = last;
      return false;
    }
    last = letter->position;
    take(self, letter->position, letter->size);
  }
  return progress->done;
}

static void foresee_routing(ob_session session, ob_dossier *dossier) {
  OB_EACH(event, dossier->events) {
    if (event->position <= dossier->routed) continue;
    ob_definitions takers = ob_catalog_match(session.catalog, event);
    OB_EACH(taker, takers) {
      ob_push(session.arena, &dossier->queue,
              (ob_queued){ob_lane_key((*taker)->row.id, 0), ob_block_of(event->position),
                          ob_bit_of(event->position), 0});
    }
  }
}

static void compile(ob_session session, ob_integers positions, ob_dossier *dossier) {
  ob_store *store = session.store;
  ob_integers blocks = {0};
  ob_integers_order(&positions);
  OB_EACH(position, positions) ob_push(session.arena, &blocks, ob_block_of(*position));
  ob_integers_order(&blocks);
  *dossier = (ob_dossier){.routed = store->overview.state.routed,
                          .now = ob_clock_now(&session.setup->clock),
                          .steady_now = ob_steady_now(store, session.setup)};
  ob_select(store, &dossier->events, OB_EVENTS_AT, OB_UNLIMITED, OB_AMONG(positions));
  ob_select(store, &dossier->queue, OB_QUEUE_AT, OB_UNLIMITED, OB_AMONG(blocks));
  ob_select(store, &dossier->retries, OB_RETRIES_AT, OB_UNLIMITED, OB_AMONG(positions), OB_ANY);
  ob_select(store, &dossier->receipts, OB_RECEIPTS_AT, OB_UNLIMITED, OB_AMONG(blocks));
  ob_select(store, &dossier->attempts, OB_ATTEMPTS_AT, OB_UNLIMITED, OB_AMONG(positions));
  foresee_routing(session, dossier);
  OB_EACH(definition, session.catalog->all) {
    ob_subscription row = (*definition)->row;
    row.name = ob_copy(session.arena, row.name);
    row.definition = (ob_text){0};
    ob_push(session.arena, &dossier->subscriptions, row);
  }
}

bool ob_search_events(ob_session session, ob_search *search, ob_dossier *dossier, ob_error *error) {
  finder self = {.session = session, .search = search};
  ob_session_look(session);
  search->progress.done = search->dead_letters ? find_dead_letters(&self) : find_by_filter(&self);
  compile(session, self.found, dossier);
  return ob_store_end(session.store, false, error);
}
