#include "engine/settle.h"

#include <inttypes.h>

enum { PROMOTION_PAGE = 1024 };

typedef struct {
  ob_ledger *ledger;
  ob_lane *lane;
  ob_positions dequeued;
  ob_integers resolved;   /* positions whose retry row goes */
  ob_integers aggregates; /* that may be left with held rows and no waiting one */
  ob_retry_rows retries;
  ob_attempt_rows attempts;
} settlement;

static ob_failure failure_of(const ob_job *job, int64_t wall) {
  return job->failure ? *job->failure : (ob_failure){.at = wall, .error = OB_TEXT("out of memory")};
}

static void put_retry(settlement *self, const ob_job *job, ob_retry_state state, int64_t due_at) {
  ob_push(&self->ledger->arena, &self->retries,
          (ob_retry){.position = job->delivery.event.position,
                     .lane = self->lane->lane,
                     .state = state,
                     .aggregate = state == OB_DEAD ? 0 : job->aggregate,
                     .due_at = due_at,
                     .attempts = job->delivery.attempt - (state == OB_HELD),
                     .suspect = job->suspect,
                     .size = job->delivery.event.size});
  self->lane->waiting += state != OB_DEAD;
}

static void settle_failure(settlement *self, const ob_job *job) {
  ob_ledger *ledger = self->ledger;
  ob_failure failure = failure_of(job, ledger->wall);
  ob_push(&ledger->arena, &self->attempts,
          (ob_attempt){.position = job->delivery.event.position,
                       .subscription = job->definition->row.id,
                       .serial = ledger->state.serial,
                       .number = job->delivery.attempt,
                       .failed_at = failure.at,
                       .duration_ms = failure.duration_ms,
                       .http_status = failure.http_status,
                       .error = failure.error,
                       .detail = failure.detail});
  self->lane->failed++;
  self->lane->minute_failed++;
  /* The wait counts from the failure. It ends after this instant, so no batch meets it twice. */
  int64_t left = job->wait_ms - ob_clamp(ledger->wall - failure.at, 0, job->wait_ms);
  put_retry(self, job, job->verdict == OB_JOB_DEAD ? OB_DEAD : OB_WAITING,
            ledger->now + ob_max(left, 1));
}

static void settle_job(settlement *self, const ob_job *job) {
  ob_arena *arena = &self->ledger->arena;
  int64_t position = job->delivery.event.position;
  if (job->verdict == OB_JOB_RETURNED || (job->verdict == OB_JOB_HELD && job->from_retry)) return;

  if (job->from_retry) self->lane->waiting--;
  else ob_positions_add(arena, &self->dequeued, position);
  if (job->aggregate && (job->from_retry || job->verdict == OB_JOB_HELD))
    ob_push(arena, &self->aggregates, job->aggregate);

  if (job->verdict == OB_JOB_HELD) {
    put_retry(self, job, OB_HELD, 0);
  } else if (job->verdict == OB_JOB_RETRY || job->verdict == OB_JOB_DEAD) {
    settle_failure(self, job);
  } else {
    bool delivered = job->verdict == OB_JOB_DELIVERED;
    if (job->from_retry) ob_push(arena, &self->resolved, position);
    ob_ledger_receipt(self->ledger, job->definition->row.id, ob_block_of(position),
                      ob_bit_of(position), !delivered);
    self->lane->delivered += delivered;
    self->lane->minute_delivered += delivered;
  }
}

/* Of the aggregates that were touched, those that have no waiting row. */
static ob_integers find_headless(settlement *self) {
  ob_arena *arena = &self->ledger->arena;
  ob_retry_rows waiting;
  ob_map has_head = {0};
  ob_integers headless = {0};
  ob_integers_order(&self->aggregates);
  ob_select(self->ledger->store, &waiting, OB_RETRIES_OF_AGGREGATES, OB_UNLIMITED,
            OB_IS(self->lane->lane), OB_IS(OB_WAITING), OB_AMONG(self->aggregates));
  OB_EACH(row, waiting) ob_map_set_number(arena, &has_head, row->aggregate, true);
  OB_EACH(aggregate, self->aggregates) {
    if (!ob_map_get(&has_head, *aggregate).number) ob_push(arena, &headless, *aggregate);
  }
  return headless;
}

/* Makes the first held row of each such aggregate its waiting one, due at once. */
static void promote(settlement *self) {
  ob_store *store = self->ledger->store;
  ob_integers rest = find_headless(self);
  ob_retry_rows held, promoted = {0};
  int64_t last = 0, page;
  do {
    while (rest.count && rest.items[0] <= last)
      rest = (ob_integers){rest.items + 1, rest.count - 1, 0};
    page = ob_min((int64_t)rest.count * 4, PROMOTION_PAGE);
    ob_select(store, &held, OB_RETRIES_OF_AGGREGATES, page, OB_IS(self->lane->lane), OB_IS(OB_HELD),
              OB_AMONG(rest));
    OB_EACH(row, held) {
      if (row->aggregate == last) continue;
      last = row->aggregate;
      row->state = OB_WAITING;
      ob_push(&self->ledger->arena, &promoted, *row);
    }
  } while (page && (int64_t)held.count == page);
  ob_put_all(store, OB_RETRIES, promoted);
}

static void order_retries(settlement *self) {
  ob_lane *lane = self->lane;
  ob_retry_rows first = {0};
  if (lane->waiting) {
    promote(self);
    ob_select(self->ledger->store, &first, OB_RETRIES_BY_DUE, 1, OB_IS(lane->lane),
              OB_IS(OB_WAITING), OB_ANY);
  }
  lane->retry_at = first.count ? first.items[0].due_at : OB_NEVER;
}

void ob_settle(ob_ledger *ledger, const ob_claim *claim) {
  if (TAILQ_EMPTY(&claim->settling)) return;
  settlement self = {.ledger = ledger, .lane = ob_ledger_change_lane(ledger, claim->lane)};
  const ob_job *job;
  TAILQ_FOREACH(job, &claim->settling, link) settle_job(&self, job);

  ob_ledger_dequeue(ledger, claim->lane, self.dequeued);
  ob_integers_order(&self.resolved);
  ob_remove(ledger->store, OB_RETRIES_AT, OB_AMONG(self.resolved), OB_IS(claim->lane));
  ob_put_all(ledger->store, OB_RETRIES, self.retries);
  ob_put_all(ledger->store, OB_ATTEMPTS, self.attempts);
  if (self.resolved.count || self.retries.count) order_retries(&self);
}

void ob_log_settled(ob_log *log, const ob_claim *claim) {
  const ob_job *job;
  TAILQ_FOREACH(job, &claim->settling, link) {
    bool dead = job->verdict == OB_JOB_DEAD;
    if (!dead && (job->verdict != OB_JOB_RETRY || !log->collected)) continue;
    const ob_event *event = &job->delivery.event;
    ob_text name = job->definition->row.name, error = failure_of(job, 0).error;
    ob_say(log, dead ? OB_ERROR : OB_INFO, (ob_topic){name, event->id},
           "%.*s: %s %.*s (%.*s) after attempt %" PRId64 ": %.*s", OB_SHOW(name),
           dead ? "dead letter" : "will retry", OB_SHOW(event->id), OB_SHOW(event->type),
           job->delivery.attempt, OB_SHOW(error));
  }
}
