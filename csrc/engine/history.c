#include "engine/history.h"

#include "engine/ledger.h"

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

static ob_interval *nearest(const ob_history *self, int64_t minute) {
  int64_t last = (int64_t)self->intervals.count - 1;
  return &self->intervals.items[ob_clamp(minute - self->first_minute, 0, last)];
}

static void add_sample(void *context, const ob_sample *sample) {
  ob_history *self = context;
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

ob_history ob_history_begin(ob_session session, int64_t now, int64_t minutes,
                            ob_text subscription) {
  ob_history history = {.session = session,
                        .only = ob_session_definition(session, subscription),
                        .first_minute = ob_minute_of(now) - minutes + 1};
  for (int64_t minute = history.first_minute; minute <= ob_minute_of(now); minute++)
    ob_push(session.arena, &history.intervals, (ob_interval){.at = ob_minute_start(minute)});
  return history;
}

/* In a store that has no subscription yet, each event counts once. */
void ob_history_add_unrouted(ob_history *history, const ob_event *event, ob_definitions takers) {
  if (!history->intervals.count) return;
  ob_interval *interval = nearest(history, ob_minute_of(event->created_at));
  interval->backlog += !history->session.catalog->all.count;
  OB_EACH(taker, takers) interval->backlog += !history->only || *taker == history->only;
}

/* Samples from before the first minute are read too, since a backlog stands until the next. */
void ob_history_finish(ob_history *history, ob_lane_rows lanes) {
  if (!history->intervals.count) return;
  ob_visit_samples(history->session.store, 0, lanes, add_sample, history);
  int64_t backlog = 0;
  OB_EACH(interval, history->intervals) interval->backlog = backlog += interval->backlog;
}
