/* Work and backlog by the minute, from the samples that lanes keep for a day. */
#pragma once

#include "engine/session.h"

typedef struct {
  int64_t at; /* when it began */
  int64_t delivered, failed;
  int64_t backlog; /* deliveries, at its end */
} ob_interval;

typedef OB_LIST(ob_interval) ob_intervals;

/* The last `minutes` minutes, the present one included, of one subscription or, for an empty name,
 * of all. They are in the session's arena. */
bool ob_read_history(ob_session session, int64_t minutes, ob_text subscription,
                     ob_intervals *intervals, ob_error *error);

typedef void ob_sample_visitor(void *context, const ob_sample *sample);

/* In a transaction: visits the samples from `first_minute` on, each lane's in order of time. Its
 * last is what its row among `lanes` holds, however old. */
void ob_visit_samples(ob_store *store, int64_t first_minute, ob_lane_rows lanes,
                      ob_sample_visitor *visit, void *context);

static inline int64_t ob_minute_of(int64_t epoch_ms) { return epoch_ms / 60000; }
static inline int64_t ob_minute_start(int64_t minute) { return minute * 60000; }
