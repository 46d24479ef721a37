/* Work and backlog by the minute, from the samples that lanes keep for a day. */
#pragma once

#include "engine/session.h"

typedef struct {
  int64_t at; /* when it began */
  int64_t delivered, failed;
  int64_t backlog; /* deliveries, at its end */
} ob_interval;

/* A history that is being put together, in one transaction and in the session's arena. Until it is
 * finished, an interval's `backlog` is only the change from the one before. */
typedef struct {
  ob_session session;
  const ob_definition *only;
  int64_t first_minute;
  OB_LIST(ob_interval) intervals;
  ob_map backlogs; /* by lane, as of its latest sample */
} ob_history;

/* The last `minutes` minutes up to `now`, of one subscription or, for an empty name, of all. */
ob_history ob_history_begin(ob_session session, int64_t now, int64_t minutes, ob_text subscription);

/* Adds an event that no sample counts yet. While no worker runs, that is the whole backlog. */
void ob_history_add_unrouted(ob_history *history, const ob_event *event, ob_definitions takers);

void ob_history_finish(ob_history *history, ob_lane_rows lanes);

typedef void ob_sample_visitor(void *context, const ob_sample *sample);

/* In a transaction: visits the samples from `first_minute` on, each lane's in order of time. Its
 * last is what its row among `lanes` holds, however old. */
void ob_visit_samples(ob_store *store, int64_t first_minute, ob_lane_rows lanes,
                      ob_sample_visitor *visit, void *context);

static inline int64_t ob_minute_of(int64_t epoch_ms) { return epoch_ms / 60000; }
static inline int64_t ob_minute_start(int64_t minute) { return minute * 60000; }
