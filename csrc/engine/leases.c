/* The rules on which lanes a worker leases, and for how long it keeps them. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/ledger.h"
#include "engine/worker_state.h"

enum {
  TENURE_MS = 250, /* for which a lane is kept while another of its subscription has no worker */
  YIELDED_MS = 1000,
};

bool ob_can_serve(const ob_worker *worker, const ob_definition *definition) {
  if (definition->kind != OB_HANDLER && !worker->setup->courier.self) return false;
  return definition->kind == OB_WEBHOOK ||
         ob_map_get(&worker->offers, ob_offer_key(definition->row.name, definition->kind)).number;
}

/* The store's time from which this worker could lease the lane. */
static int64_t free_from(const ob_worker *worker, const ob_lane *lane,
                         const ob_definition *definition, int64_t now) {
  if (!definition || definition->row.paused || !ob_can_serve(worker, definition)) return OB_NEVER;
  int64_t from = ob_lane_due(lane);
  int64_t shunned_until = ob_map_get(&worker->shunned, definition->revision).number;
  if (shunned_until > now) from = ob_max(from, worker->store_now + shunned_until - now);
  return lane->owner && lane->owner != worker->id ? ob_max(from, lane->expires_at) : from;
}

static int compare_tokens(const void *a, const void *b) {
  const ob_lane *left = *(const ob_lane *const *)a, *right = *(const ob_lane *const *)b;
  int by_token = ob_compare(left->token, right->token);
  return by_token ? by_token : ob_compare(left->lane, right->lane);
}

static void survey_lane(ob_worker *worker, const ob_lane *lane, int64_t now, ob_arena *arena,
                        ob_survey *survey) {
  int64_t subscription = ob_subscription_of(lane->lane);
  const ob_definition *definition = ob_catalog_get(&worker->catalog, subscription);
  ob_claim *claim = ob_map_get(&worker->by_subscription, subscription).pointer;
  if (claim && claim->exchange.ends) claim = NULL;
  if (claim && claim->lane == lane->lane) {
    claim->queued = lane->queued;
    claim->retry_at = lane->retry_at;
    if (lane->retry_at > worker->store_now)
      survey->next_due = ob_min(survey->next_due, lane->retry_at);
    return;
  }

  int64_t from = free_from(worker, lane, definition, now);
  if (from > ob_min(worker->store_now, worker->due_by)) {
    if (from > worker->store_now) survey->next_due = ob_min(survey->next_due, from);
  } else if (claim) {
    claim->closing |= now - claim->acquired_at >= TENURE_MS;
  } else if (definition->kind != OB_WEBHOOK && ob_lua_is_blocked(worker, now)) {
    worker->overlooked = true;
  } else if (ob_wants_work(worker)) {
    ob_push(arena, &survey->free, lane);
  }
}

ob_survey ob_survey_lanes(ob_worker *worker, ob_arena *arena, const ob_map *lanes) {
  ob_survey survey = {.next_due = OB_NEVER};
  int64_t now = ob_steady_ms();
  pthread_mutex_lock(&worker->lock);
  for (size_t i = 0; i < lanes->capacity; i++)
    if (lanes->entries[i].pointer)
      survey_lane(worker, lanes->entries[i].pointer, now, arena, &survey);
  pthread_mutex_unlock(&worker->lock);
  ob_sort(&survey.free, compare_tokens);
  return survey;
}

/* A Lua function cannot be interrupted. Its attempt fails, and whatever it returns is ignored. */
static void time_out(ob_worker *worker, ob_claim *claim, int64_t now) {
  int64_t timeout_ms = claim->definition->timeout_ms;
  if (claim->consumer != OB_LUA || now - claim->progress_at < timeout_ms) return;
  char message[64];
  snprintf(message, sizeof message, "no result within timeout_ms (%" PRId64 ")", timeout_ms);
  for (ob_job *job = TAILQ_FIRST(&claim->running), *next; job; job = next) {
    next = TAILQ_NEXT(job, link);
    if (job->on_wire) continue;
    claim->closing = true;
    ob_finish_job(worker, job, &(ob_outcome){OB_FAILED, .error = ob_text_of(message)}, now);
  }
  if (claim->in_flight || claim->closing) return;
  claim->closing = true; /* nobody comes for its jobs: lease no more until Lua does */
  if (!worker->lua_busy_since) worker->lua_busy_since = now - OB_BLOCKED_MS;
}

static void review(ob_worker *worker, ob_claim *claim, int64_t now) {
  time_out(worker, claim, now);
  if (claim->consumer == OB_LUA && ob_lua_is_blocked(worker, now) &&
      claim->lane != worker->lua_busy_on)
    claim->closing = worker->overlooked = true;
  if (!ob_wants_work(worker) || !ob_can_serve(worker, claim->definition)) claim->closing = true;
  if (claim->closing && claim->waiting) ob_claim_unload(claim);
}

/* The position that the lane should name as being made: the one it names, until that is finished.
 */
static int64_t standing_mark(ob_claim *claim) {
  const ob_job *job = claim->in_flight ? TAILQ_FIRST(&claim->running) : ob_claim_next(claim);
  return job && job->delivery.event.position == claim->marked ? claim->marked : 0;
}

/* One Lua function at a time is marked, so that a crash is charged to the event that caused it. One
 * that has yielded for long does not hold the others up. */
static void choose_marks(ob_worker *worker, int64_t now) {
  ob_claim *claim, *candidate = NULL;
  bool taken = ob_lua_is_blocked(worker, now);
  TAILQ_FOREACH(claim, &worker->claims, link) {
    claim->exchange.mark = claim->marked ? standing_mark(claim) : 0;
    if (claim->exchange.mark) {
      taken |= !claim->in_flight || worker->lua_busy_since || now - claim->progress_at < YIELDED_MS;
      continue;
    }
    const ob_job *job = claim->in_flight ? NULL : ob_claim_next(claim);
    if (job && ob_claim_needs_mark(claim, job) &&
        (!candidate || claim->progress_at < candidate->progress_at))
      candidate = claim;
  }
  if (candidate && !taken)
    candidate->exchange.mark = ob_claim_next(candidate)->delivery.event.position;
}

static bool has_nothing_to_load(const ob_worker *worker, const ob_claim *claim) {
  return claim->closing ||
         (!claim->queued && claim->retry_at > ob_min(worker->store_now, worker->due_by));
}

int64_t ob_review_claims(ob_worker *worker, int64_t now, bool *vital) {
  ob_claim *claim;
  TAILQ_FOREACH(claim, &worker->claims, link) review(worker, claim, now);
  choose_marks(worker, now);

  int64_t due = worker->unsettled ? worker->unsettled_since + OB_SETTLE_MS : OB_NEVER;
  TAILQ_FOREACH(claim, &worker->claims, link) {
    int64_t renew_at = claim->renewed_at + worker->setup->lease_ms / 3;
    bool drained = !claim->waiting && !claim->in_flight;
    bool has_news = !TAILQ_EMPTY(&claim->settling) || claim->exchange.mark != claim->marked;
    if (has_news ||
        (drained && (!TAILQ_EMPTY(&claim->finished) || has_nothing_to_load(worker, claim))))
      due = ob_min(due, now);
    *vital |= renew_at <= now;
    due = ob_min(due, renew_at);
  }
  return due;
}
