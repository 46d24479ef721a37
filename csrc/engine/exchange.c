/* A worker's one kind of write: settle, route, and renew, release and take leases, all at once.
 *
 * A commit whose reply is lost may have happened. The jobs then stay in `settling`, and the lane's
 * token tells the next exchange whether they were written. */
#include "engine/router.h"
#include "engine/settle.h"
#include "engine/worker_state.h"

enum {
  HEARTBEAT_MS = 30000,
  SHUN_MS = 10000,
  LONGEST_PROBE_MS = 60000,
  MOST_CLAIMS = 1024,
  FEW_SUSPECTS = 64,
  FEW_SUBSCRIPTIONS = 16,
};

typedef struct {
  ob_worker *worker;
  ob_ledger ledger;
  int64_t began_at;
  ob_claims acquired;
  ob_jobs spent;
} exchange;

static void forget_settled(exchange *self, ob_claim *claim) {
  ob_log_settled(&self->worker->setup->log, claim);
  pthread_mutex_lock(&self->worker->lock);
  ob_claim_end_settling(claim, &self->spent);
  pthread_mutex_unlock(&self->worker->lock);
}

/* Nothing that a worker did under a lease it has lost is written. */
static void check_lease(exchange *self, ob_claim *claim) {
  const ob_lane *lane = ob_ledger_lane(&self->ledger, claim->lane);
  if (!ob_store_ok(self->ledger.store)) return;
  claim->exchange.ends = lane->owner != self->worker->id;
  if (!claim->exchange.ends && lane->token != claim->token) {
    forget_settled(self, claim);
    claim->token = lane->token;
  }
}

/* Takes from each claim, at one instant, all that the transaction will say of it. */
static void gather(ob_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  bool changed = worker->generation != worker->catalog.generation;
  worker->generation = worker->catalog.generation;
  ob_claim *claim;
  TAILQ_FOREACH(claim, &worker->claims, link) {
    const ob_definition *current = ob_catalog_get(&worker->catalog, claim->definition->row.id);
    claim->closing |= claim->exchange.ends || current != claim->definition || current->row.paused;
    if (changed) ob_claim_unload(claim);
  }
  ob_review_claims(worker, ob_steady_ms(), &(bool){false});
  TAILQ_FOREACH(claim, &worker->claims, link) {
    ob_claim_begin_settling(claim);
    claim->exchange.drained = !claim->waiting && !claim->in_flight;
    claim->exchange.closing = claim->closing;
    claim->exchange.careful = claim->careful;
    claim->exchange.streak = claim->streak;
    claim->exchange.asked_ms = claim->asked_ms;
    claim->exchange.gone = claim->gone;
    memcpy(claim->exchange.note, claim->note, sizeof claim->note);
    if (claim->marked != claim->exchange.mark) claim->marked = 0;
  }
  worker->unsettled = 0;
  pthread_mutex_unlock(&worker->lock);
}

static void pause_if_gone(exchange *self, const ob_claim *claim) {
  ob_definition *current = ob_catalog_get(&self->worker->catalog, claim->definition->row.id);
  if (!claim->exchange.gone || current != claim->definition || current->row.paused) return;
  current->row.paused = true;
  ob_ledger_put_subscription(&self->ledger, &current->row);
}

static void hold(exchange *self, ob_lane *lane) {
  lane->owner = self->worker->id;
  lane->token = self->ledger.state.serial;
  lane->expires_at = self->ledger.now + self->worker->setup->lease_ms;
  lane->served_at = self->ledger.wall;
}

/* Among many claims, most have nothing to tell. They renew well before that is due. */
static bool is_quiet(exchange *self, const ob_claim *claim) {
  return TAILQ_EMPTY(&claim->settling) && !claim->exchange.drained && !claim->exchange.closing &&
         claim->exchange.mark == ob_ledger_lane(&self->ledger, claim->lane)->running &&
         self->began_at - claim->renewed_at < self->worker->setup->lease_ms / 6;
}

static void renew_or_release(exchange *self, ob_claim *claim) {
  ob_ledger *ledger = &self->ledger;
  ob_lane *lane = ob_ledger_change_lane(ledger, claim->lane);
  hold(self, lane);
  int64_t backlog = lane->queued + lane->waiting;
  lane->careful = ob_clamp(claim->exchange.careful, -backlog, backlog);
  lane->running = claim->victim ? claim->victim : claim->exchange.mark;
  lane->note = ob_text_of(claim->exchange.note);
  int64_t probes = claim->exchange.streak - OB_OUTAGE_STREAK + 1;
  if (probes > 0 && claim->exchange.streak > lane->streak) {
    int64_t base_ms = ob_max(claim->definition->retry.base_ms, 1);
    int64_t wait = ob_doubling_ms(probes, base_ms, LONGEST_PROBE_MS);
    lane->resume_at = ledger->now + ob_max(wait, claim->exchange.asked_ms);
  }
  if (probes <= 0) lane->resume_at = 0;
  lane->streak = claim->exchange.streak;

  bool has_work = ob_lane_due(lane) <= ob_min(ledger->now, self->worker->due_by);
  claim->exchange.ends = claim->exchange.drained && (claim->exchange.closing || !has_work);
  if (claim->exchange.ends) lane->owner = 0;
  if (claim->exchange.ends && claim->unreachable)
    ob_map_set_number(&self->worker->turn_arena, &self->worker->shunned,
                      claim->definition->revision, self->began_at + SHUN_MS);
}

/* A lane's last owner may have died of any event that it had loaded. Going through many of them one
 * at a time costs a commit each, so that waits for a second death among them. A third ends it,
 * since `running` then names the culprit, or shows that this lane has none. */
static int64_t care_after_death(const ob_lane *lane) {
  int64_t suspects = ob_min(OB_LARGEST_WINDOW, lane->queued + lane->waiting);
  return suspects <= FEW_SUSPECTS || lane->careful < 0 ? suspects : -suspects;
}

static void acquire(exchange *self, int64_t key, ob_definition *definition) {
  ob_claim *claim = ob_claim_new(key, definition);
  if (!claim) {
    ob_fail_memory(&self->ledger.store->error);
    return;
  }
  TAILQ_INSERT_TAIL(&self->acquired, claim, link);
  ob_lane *lane = ob_ledger_change_lane(&self->ledger, key);
  if (claim->consumer == OB_LUA) {
    if (lane->owner && lane->owner != self->worker->id) lane->careful = care_after_death(lane);
    claim->careful = lane->careful;
    claim->victim = lane->running;
  }
  hold(self, lane);
  claim->acquired_at = claim->progress_at = self->began_at;
  claim->queued = lane->queued;
  claim->retry_at = lane->retry_at;
  claim->streak = lane->streak;
  memcpy(claim->note, lane->note.data ? lane->note.data : "",
         (size_t)ob_min((int64_t)lane->note.size, sizeof claim->note - 1));
}

static int64_t take_leases(exchange *self) {
  ob_worker *worker = self->worker;
  ob_arena *arena = &self->ledger.arena;
  ob_survey survey = ob_survey_lanes(worker, arena, &self->ledger.lanes);
  pthread_mutex_lock(&worker->lock);
  int64_t room = worker->batching ? ob_min(worker->budget, MOST_CLAIMS) : MOST_CLAIMS;
  pthread_mutex_unlock(&worker->lock);

  ob_map taken = {0};
  OB_EACH(lane, survey.free) {
    int64_t subscription = ob_subscription_of((*lane)->lane);
    if (ob_map_get(&taken, subscription).number) continue;
    if ((int64_t)taken.count == room) survey.next_due = self->ledger.now;
    if ((int64_t)taken.count == room || !ob_store_ok(worker->store)) break;
    ob_map_set_number(arena, &taken, subscription, true);
    acquire(self, (*lane)->lane, ob_catalog_get(&worker->catalog, subscription));
  }
  ob_map_reserve(&worker->turn_arena, &worker->by_subscription, taken.count);
  return survey.next_due;
}

/* Lets operators tell a subscription with nothing to do from one that nobody serves. */
static void beat(exchange *self) {
  ob_worker *worker = self->worker;
  ob_ledger *ledger = &self->ledger;
  ob_integers keys = {0};
  pthread_mutex_lock(&worker->lock);
  OB_EACH(definition, worker->catalog.all) {
    if (ob_can_serve(worker, *definition))
      ob_push(&ledger->arena, &keys, ob_lane_key((*definition)->row.id, 0));
  }
  pthread_mutex_unlock(&worker->lock);
  ob_ledger_fetch_lanes(ledger, keys);
  OB_EACH(key, keys) {
    if (llabs(ledger->wall - ob_ledger_lane(ledger, *key)->served_at) >= HEARTBEAT_MS / 2)
      ob_ledger_change_lane(ledger, *key)->served_at = ledger->wall;
  }
}

static void report_end(ob_worker *worker, const ob_claim *claim, bool lost) {
  ob_topic topic = {.subscription = claim->definition->row.name};
  ob_log *log = &worker->setup->log;
  if (lost && ob_catalog_get(&worker->catalog, claim->definition->row.id))
    ob_say(log, OB_WARN, topic, "%.*s: the lease was lost, so some events may be delivered twice",
           OB_SHOW(topic.subscription));
  else if (claim->gone || claim->unreachable || claim->exchange.streak == OB_OUTAGE_STREAK)
    ob_say(log, OB_WARN, topic, "%.*s: %s", OB_SHOW(topic.subscription), claim->exchange.note);
}

/* After the commit, memory follows the store. */
static void publish(exchange *self) {
  ob_worker *worker = self->worker;
  ob_claim *claim, *next;
  TAILQ_FOREACH(claim, &worker->claims, link) {
    if (!claim->exchange.lost) forget_settled(self, claim);
    if (claim->exchange.ends) report_end(worker, claim, claim->exchange.lost);
  }
  pthread_mutex_lock(&worker->lock);
  for (claim = TAILQ_FIRST(&worker->claims); claim; claim = next) {
    next = TAILQ_NEXT(claim, link);
    if (claim->exchange.ends) ob_drop_claim(worker, claim);
  }
  TAILQ_FOREACH(claim, &self->acquired, link) {
    ob_map_set_pointer(&worker->turn_arena, &worker->by_subscription, claim->definition->row.id,
                       claim);
    worker->claim_count++;
  }
  TAILQ_CONCAT(&worker->claims, &self->acquired, link);
  TAILQ_FOREACH(claim, &worker->claims, link) {
    if (!claim->exchange.quiet) {
      claim->token = self->ledger.state.serial;
      claim->renewed_at = self->began_at;
    }
    claim->marked = claim->exchange.mark;
    ob_present(worker, claim);
  }
  pthread_mutex_unlock(&worker->lock);
}

static void clean_up(exchange *self, bool committed) {
  for (ob_job *job = TAILQ_FIRST(&self->spent), *next; job; job = next) {
    next = TAILQ_NEXT(job, link);
    ob_job_free(job);
  }
  if (committed) return;
  for (ob_claim *claim = TAILQ_FIRST(&self->acquired), *next; claim; claim = next) {
    next = TAILQ_NEXT(claim, link);
    ob_claim_free(claim);
  }
  ob_claim *claim;
  TAILQ_FOREACH(claim, &self->worker->claims, link) claim->exchange.ends = false;
  self->worker->catalog.loaded = false; /* it may show a pause or a resize that did not happen */
}

static int64_t transact(exchange *self, bool beats) {
  ob_worker *worker = self->worker;
  ob_ledger *ledger = &self->ledger;
  ob_lane_rows lanes;
  ob_claim *claim;
  worker->store_now = ledger->now;
  /* While there are few, reading the idle lanes too spares the router a round trip. */
  int64_t due_by = worker->catalog.all.count <= FEW_SUBSCRIPTIONS ? OB_NEVER : OB_NEVER - 1;
  ob_select(worker->store, &lanes, OB_LANES_BY_DUE, OB_UNLIMITED, OB_BETWEEN(0, due_by));
  ob_ledger_know_lanes(ledger, lanes);
  ob_catalog_refresh(&worker->catalog, worker->store, &worker->setup->retry);
  TAILQ_FOREACH(claim, &worker->claims, link) check_lease(self, claim);
  if (!ob_store_ok(worker->store)) return OB_NEVER;

  gather(worker);
  TAILQ_FOREACH(claim, &worker->claims, link) {
    claim->exchange.lost = claim->exchange.ends;
    if (claim->exchange.lost) continue;
    ob_settle(ledger, claim);
    pause_if_gone(self, claim);
  }
  ob_route(ledger, &worker->catalog);
  TAILQ_FOREACH(claim, &worker->claims, link) {
    claim->exchange.quiet = !claim->exchange.lost && is_quiet(self, claim);
    if (!claim->exchange.lost && !claim->exchange.quiet) renew_or_release(self, claim);
  }
  if (beats) beat(self);
  return take_leases(self);
}

bool ob_exchange(ob_worker *worker, int64_t *next_due, ob_error *error) {
  exchange self = {.worker = worker, .began_at = ob_steady_ms()};
  TAILQ_INIT(&self.acquired);
  TAILQ_INIT(&self.spent);
  bool beats = self.began_at >= worker->heartbeat_at;
  /* Losing a lease that was only just taken costs at most its deliveries being made again. */
  ob_ledger_begin(&self.ledger, worker->store, worker->setup,
                  worker->claim_count ? OB_SETTLED : OB_REDOABLE);
  self.began_at = ob_steady_ms();
  *next_due = transact(&self, beats);
  if (self.ledger.state.routed < self.ledger.head && worker->catalog.all.count)
    *next_due = worker->store_now;

  bool committed = ob_ledger_commit(&self.ledger, error);
  if (committed) publish(&self);
  if (committed && beats) worker->heartbeat_at = self.began_at + HEARTBEAT_MS;
  clean_up(&self, committed);
  return committed;
}
