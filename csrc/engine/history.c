#include "engine/history.h"

#include "engine/ledger.h"

/* Until the end, an interval's `backlog` is only the change from the one before. */
typedef struct {
  ob_session session;
  const ob_definition *only;
  int64_t first_minute;
  ob_intervals intervals;
  ob_map backlogs; /* by lane, as of its latest sample */
} chronicle;

void ob_visit_samples(ob_store *store, int64_t first_minute, ob_lane_rows lanes,
                      ob_sample_visitor *visit, void *context) {
  ob_match range[] = {OB_FROM(first_minute)};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_sample_rows samples; ob_select_page(store, &samples, OB_SAMPLES_BY_MINUTE, range);) {
    OB_EACH(sample, samples) visit(context, sample);
    ob_arena_rewind(&store->arena, mark);
  }
  OB_EACH(lane, lanes) {
    ob_sample sample = ob_lane_sample(lane);
    visit(context, &sample);
  }
}

static ob_interval *nearest(const chronicle *self, int64_t minute) {
  int64_t last = (int64_t)self->intervals.count - 1;
  return &self->intervals.items[ob_clamp(minute - self->first_minute, 0, last)];
}

static void add_sample(void *context, const ob_sample *sample) {
  chronicle *self = context;
  const ob_definition *owner =
      ob_catalog_get(self->session.catalog, ob_subscription_of(sample->lane));
  if (!owner || (self->only && owner != self->only)) return;
  ob_interval *interval = nearest(self, sample->minute);
  interval->backlog += sample->backlog - ob_map_get(&self->backlogs, sample->lane).number;
  ob_map_set_number(self->session.arena, &self->backlogs, sample->lane, sample->backlog);
  if (sample->minute < self->first_minute) return;
  interval->delivered += sample->delivered;
  interval->failed += sample->failed;
}

static int64_t deliveries_of(const chronicle *self, const ob_event *event) {
  if (self->only) return ob_definition_matches(self->only, event);
  if (!self->session.catalog->all.count) return 1;
  return (int64_t)ob_catalog_match(self->session.catalog, event).count;
}

/* While no worker runs, nothing writes samples, and that is just when the backlog matters. */
static void add_unrouted(chronicle *self) {
  ob_store *store = self->session.store;
  ob_match range[] = {OB_BETWEEN(store->overview.state.routed + 1, store->overview.head)};
  ob_arena_mark mark = ob_arena_here(&store->arena);
  for (ob_events events; ob_select_page(store, &events, OB_HEADERS_FORWARD, range);) {
    OB_EACH(event, events) {
      nearest(self, ob_minute_of(event->created_at))->backlog += deliveries_of(self, event);
    }
    ob_arena_rewind(&store->arena, mark);
  }
}

/* Samples from before the first minute are read too, since a backlog stands until the next. */
static void fill(chronicle *self) {
  ob_store *store = self->session.store;
  ob_lane_rows lanes;
  ob_select(store, &lanes, OB_LANES_BY_KEY, OB_UNLIMITED, OB_ANY);
  ob_visit_samples(store, 0, lanes, add_sample, self);
  add_unrouted(self);
  int64_t backlog = 0;
  OB_EACH(interval, self->intervals) interval->backlog = backlog += interval->backlog;
}

bool ob_read_history(ob_session session, int64_t minutes, ob_text subscription,
                     ob_intervals *intervals, ob_error *error) {
  int64_t now = ob_minute_of(ob_clock_now(&session.setup->clock));
  chronicle self = {.session = session, .first_minute = now - minutes + 1};
  ob_session_look(session);
  self.only = ob_session_definition(session, subscription);
  for (int64_t minute = self.first_minute; minute <= now; minute++)
    ob_push(session.arena, &self.intervals, (ob_interval){.at = ob_minute_start(minute)});
  if (ob_store_ok(session.store) && self.intervals.count) fill(&self);
  *intervals = self.intervals;
  return ob_store_end(session.store, false, error);
}
