/* Changes to many deliveries. Each goes in short transactions, so that it holds nobody up. */
#pragma once

#include "engine/session.h"

/* Where a long job has got to. It starts zeroed; call its step until `done`. */
typedef struct {
  int64_t cursor, end;
  int64_t count; /* what it has found or changed so far */
  bool done;
  bool dry_run; /* only count */
} ob_progress;

typedef enum { OB_RETRY_DEAD, OB_DISCARD_DEAD } ob_remedy;

/* Gives dead letters a fresh set of attempts, or gives them up for good. */
bool ob_mend_step(ob_session session, ob_remedy remedy, const ob_filter *filter,
                  ob_progress *progress, ob_error *error);

/* Makes retained events pending again for `filter->subscription`, unless they still are. */
bool ob_replay_step(ob_session session, const ob_filter *filter, ob_progress *progress,
                    ob_error *error);

/* Deletes events that were delivered before that instant. */
bool ob_cleanup_step(ob_session session, int64_t older_than, ob_progress *progress,
                     ob_error *error);

/* In a transaction: the filter's dead letters among the next page of them, in the store's arena. */
ob_retry_rows ob_next_dead_letters(ob_session session, const ob_filter *filter,
                                   ob_progress *progress);
