/* Finding events, and all that the store knows of them. */
#pragma once

#include "engine/mend.h"

/* Rows about some events. */
typedef struct {
  int64_t routed;
  int64_t now, steady_now; /* this machine's wall clock, and the store's steady one */
  ob_events events;
  ob_queue_rows queue;
  ob_retry_rows retries;
  ob_receipt_rows receipts;
  ob_attempt_rows attempts;
  ob_subscription_rows subscriptions; /* without their definitions */
} ob_dossier;

typedef struct {
  ob_filter filter;
  bool ascending;
  bool dead_letters;    /* ascending, events with a dead delivery, whatever their status */
  int64_t limit;        /* of events found */
  int64_t scan;         /* of events looked at */
  ob_progress progress; /* its cursor is the last position looked at */
} ob_search;

/* The next events that match. Fewer than `limit` does not mean the end: `progress.done` does. An
 * event that is not routed yet gets the queue rows that it would have. */
bool ob_search_events(ob_session session, ob_search *search, ob_dossier *dossier, ob_error *error);
