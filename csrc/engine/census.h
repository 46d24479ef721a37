/* Counting. Its cost follows the backlog, and not the retained history. */
#pragma once

#include "engine/history.h"

typedef struct {
  ob_subscription subscription;
  int64_t backlog, dead;
  int64_t oldest_position, oldest_at; /* of its backlog, or 0 */
  double rate;                        /* deliveries a second, over this minute and the one before */
} ob_share;

/* In the session's arena. It starts zeroed, but for its first three fields. */
typedef struct {
  bool by_subscription; /* without it, only `pending` is right */
  int64_t minutes;      /* of history, which needs `by_subscription` */
  ob_text history_of;   /* a subscription, or empty for all */

  int64_t pending, delivered, failed; /* events */
  int64_t buffered, intake;           /* of the pending ones, those that are not in the log yet */
  int64_t oldest_at;                  /* of the pending ones, or 0 */
  int64_t head;
  int64_t now, steady_now; /* this machine's wall clock, and the store's steady one */
  OB_LIST(ob_share) shares;
  ob_lane_rows lanes;
  ob_history history;
} ob_census;

/* Counts every pending event, or those of one tenant, wherever they are. A tenant rules out
 * `by_subscription`. */
bool ob_take_census(ob_session session, ob_text tenant, ob_census *census, ob_error *error);

typedef struct {
  ob_text path;
  int64_t events;  /* not stored yet */
  bool orphaned;   /* its owner is gone */
  bool foreign;    /* it names another store */
  ob_text problem; /* why it cannot be read, or empty */
} ob_spool_report;

typedef OB_LIST(ob_spool_report) ob_spool_reports;

bool ob_report_spools(ob_session session, ob_spool_reports *reports, ob_error *error);
