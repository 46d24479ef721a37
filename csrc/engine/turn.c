/* One turn at the store: look without a lock, write only if there is cause, load, and work out when
 * to come back. */
#include "engine/append.h"
#include "engine/router.h"
#include "engine/worker_state.h"

enum {
  SWEEP_MS = 1000,
  SHARED_FILE_SWEEP_MS = 250, /* there, sweeps are what flushes a quiet producer */
  PATIENCE_MS = 250,          /* short, so that a stop or a fork is not kept waiting */
  FIRST_PAUSE_MS = 10,
  LONGEST_PAUSE_MS = 2000,
  CLAIMS_A_MILLISECOND = 64,
};

typedef struct {
  ob_worker *worker;
  ob_store *store;
  int64_t now;
  bool may_write;
  bool deferred; /* a write is due that this thread may not make */
  bool found_work;
  int64_t exchange_at; /* for the claims' sake */
  int64_t next_due;    /* the store's: when a lane may next have work */
} turn;

static bool glance(turn *self) {
  ob_worker *worker = self->worker;
  ob_store_begin(self->store, OB_GLANCE, OB_REDOABLE);
  int64_t generation = worker->catalog.generation;
  ob_catalog_refresh(&worker->catalog, self->store, &worker->setup->retry);
  if (!ob_store_ok(self->store)) return false;
  if (generation != worker->catalog.generation) worker->heartbeat_at = 0;
  worker->store_now = ob_steady_now(self->store, worker->setup);
  if (!worker->due_by) worker->due_by = worker->store_now;
  return true;
}

/* Stores what waits outside the log: in spools, and in the intake table. */
static bool take_in(turn *self, ob_error *error) {
  ob_worker *worker = self->worker;
  bool has_intake = self->store->overview.has_intake;
  if (self->now >= worker->sweep_at || worker->sweep_wanted) {
    worker->sweep_at = self->now + (self->store->shares_file ? SHARED_FILE_SWEEP_MS : SWEEP_MS);
    worker->sweep_wanted = ob_sweep(&worker->sweeper, self->store, worker->setup, self->may_write);
    if (self->may_write) ob_store_tidy(self->store);
    if (self->store->access != OB_GLANCE && !glance(self)) return false;
  }
  self->deferred = worker->sweep_wanted || (has_intake && !self->may_write);
  if (!has_intake || !self->may_write) return true;
  self->found_work = true;
  return ob_append_intake(self->store, worker->setup, error) && glance(self);
}

static bool finds_free_lane(turn *self) {
  ob_lane_rows rows;
  ob_map lanes = {0};
  ob_select(self->store, &rows, OB_LANES_BY_DUE, OB_UNLIMITED, OB_BETWEEN(0, OB_NEVER - 1));
  OB_EACH(row, rows) ob_map_set_pointer(&self->store->arena, &lanes, row->lane, row);
  ob_survey survey = ob_survey_lanes(self->worker, &self->store->arena, &lanes);
  self->next_due = survey.next_due;
  return survey.free.count > 0;
}

static bool needs_exchange(turn *self, bool wants_work) {
  const ob_worker *worker = self->worker;
  if (self->exchange_at <= self->now) return true;
  if (worker->claim_count && worker->generation != worker->catalog.generation) return true;
  if (!wants_work) return false;
  return ob_has_unrouted(&self->store->overview, &worker->catalog) ||
         (self->now >= worker->heartbeat_at && worker->catalog.all.count) ||
         ob_clock_stepped_back(self->store, worker->setup) || finds_free_lane(self);
}

/* Returns whether the worker wants work. */
static bool review(turn *self, ob_turn_mode mode) {
  ob_worker *worker = self->worker;
  bool vital = false;
  pthread_mutex_lock(&worker->lock);
  worker->attended = worker->batching || self->store->shares_file;
  self->exchange_at = ob_review_claims(worker, self->now, &vital);
  self->may_write = mode != OB_TURN_STANDING_IN || !self->store->shares_file || vital;
  if (worker->offers_changed) worker->heartbeat_at = 0;
  worker->offers_changed = false;
  bool wants_work = ob_wants_work(worker);
  pthread_mutex_unlock(&worker->lock);
  return wants_work;
}

static bool work(turn *self, ob_turn_mode mode, ob_error *error) {
  ob_worker *worker = self->worker;
  if (ob_store_take_news(self->store)) worker->news_at = self->now;
  if (!glance(self)) return ob_store_end(self->store, false, error);
  bool wants_work = review(self, mode);
  if (wants_work && !take_in(self, error)) return ob_fail_with(error, &self->store->error);

  if (needs_exchange(self, wants_work)) {
    self->deferred |= !self->may_write;
    if (!self->may_write) return true;
    if (!ob_exchange(worker, &self->next_due, error)) return false;
    review(self, mode);
  }
  ob_load(worker);
  self->found_work |= worker->claim_count || (wants_work && self->next_due <= worker->store_now);
  return ob_store_end(self->store, false, error);
}

/* A lock that is held for a moment is no news, and an outage is said once. */
static void report(ob_worker *worker, const ob_error *error, int64_t now) {
  ob_log *log = &worker->setup->log;
  if (!error->code) {
    if (worker->failure_reported) ob_say(log, OB_INFO, OB_NO_TOPIC, "the worker is going on");
    worker->failures = 0;
    worker->failure_reported = false;
    return;
  }
  if (!worker->failures++) worker->failing_since = now;
  bool brief = error->code == OB_BUSY && now - worker->failing_since < worker->setup->wait_ms;
  if (brief || worker->failure_reported) return;
  ob_say(log, OB_WARN, OB_NO_TOPIC, "the worker waits for the store: %s", error->message);
  worker->failure_reported = true;
}

/* Under `lock`. After any news, looks come quickly and then ever more slowly: some news is early,
 * and some stores have none but what the looks find. */
static int64_t next_turn(const turn *self, int64_t now) {
  const ob_worker *worker = self->worker;
  if (worker->failures)
    return now + ob_doubling_ms(worker->failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
  int64_t at = self->exchange_at;
  if (worker->claim_count) at = ob_min(at, now + OB_SETTLE_MS);
  if (!ob_wants_work(worker)) return at;
  int64_t poll_ms = self->store->poll_ms;
  if (worker->poll_ms) poll_ms = ob_min(poll_ms, worker->poll_ms);
  at = ob_min(at, now + ob_clamp(now - worker->news_at, 1, poll_ms));
  at = ob_min(at, now + self->next_due - worker->store_now);
  return ob_min(at, ob_max(worker->sweep_at, now + 1));
}

static void conclude(const turn *self) {
  ob_worker *worker = self->worker;
  int64_t now = ob_steady_ms();
  if (self->found_work && !self->store->driver->watch) worker->news_at = now;
  /* A turn's cost grows with the claims, so many of them share fewer turns. */
  worker->rest_until = now + worker->claim_count / CLAIMS_A_MILLISECOND;

  pthread_mutex_lock(&worker->lock);
  worker->turn_at = ob_min(worker->failures ? OB_NEVER : worker->turn_at, next_turn(self, now));
  /* Lua's thread gets to make some deliveries before it owes the next turn. */
  if (worker->attended && ob_wants_work(worker) && !TAILQ_EMPTY(&worker->desks[OB_LUA].turns))
    worker->turn_at = now + OB_SETTLE_MS;
  worker->turned_at = now;
  worker->deferred = self->deferred;
  if (self->deferred) worker->turn_at = now;
  bool was_idle = worker->idle_since != 0;
  if (self->found_work || self->deferred || worker->failures) worker->idle_since = 0;
  else if (!was_idle) worker->idle_since = now;
  bool resumes = ++worker->turns_ended == worker->resume_after;
  if (resumes) ob_wake(&worker->desks[OB_COURIER]);
  if (resumes || self->deferred) ob_wake(&worker->desks[OB_LUA]);
  pthread_mutex_unlock(&worker->lock);
}

bool ob_turn(ob_worker *worker, ob_turn_mode mode, ob_error *error) {
  turn self = {worker, worker->store, ob_steady_ms(), .exchange_at = OB_NEVER,
               .next_due = OB_NEVER};
  pthread_mutex_lock(&worker->lock);
  worker->turn_at = OB_NEVER;
  worker->turns_begun++;
  pthread_mutex_unlock(&worker->lock);

  self.store->patience_ms = mode == OB_TURN_FULL              ? worker->setup->wait_ms
                            : mode == OB_TURN_WITHOUT_WAITING ? 0
                                                              : PATIENCE_MS;
  bool worked = work(&self, mode, error);
  if (mode != OB_TURN_FULL || worked) report(worker, error, self.now);
  if (self.store->warning.code)
    ob_say(&worker->setup->log, OB_WARN, OB_NO_TOPIC, "%s", self.store->warning.message);
  self.store->warning.code = OB_OK;
  conclude(&self);
  return worked;
}
