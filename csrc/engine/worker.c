/* A worker's life: its thread, its modes, and its end. */
#include <unistd.h>

#include "base/ids.h"
#include "engine/worker_state.h"

/* How long the thread may sleep. 0 means that it should take a turn. Under `lock`. */
static int64_t time_to_turn(const ob_worker *worker, int64_t now) {
  if (!worker->serving && !worker->batching && !worker->claim_count) return OB_NEVER;
  if (!worker->batching && !worker->deferred) return ob_max(worker->turn_at - now, 0);
  /* The turn is Lua's. Step in only when it is overdue, as leases may depend on it. */
  return ob_max(worker->turned_at + 2 * OB_SETTLE_MS - now, 0);
}

static void run(void *owner) {
  ob_worker *worker = owner;
  for (bool has_news = false; !worker->thread.stopping;) {
    pthread_mutex_lock(&worker->turn_lock);
    if (has_news && ob_store_take_news(worker->store)) worker->news_at = ob_steady_ms();
    else has_news = false;

    pthread_mutex_lock(&worker->lock);
    int64_t now = ob_steady_ms(), sleep_ms = time_to_turn(worker, now);
    bool watches = worker->serving && !worker->batching && !worker->deferred && !worker->failures;
    pthread_mutex_unlock(&worker->lock);

    int64_t rest_ms = worker->rest_until - now;
    bool turns = !sleep_ms || (has_news && watches);
    if (turns && rest_ms <= 0) ob_turn(worker, OB_TURN_STANDING_IN, &(ob_error){0});
    int news = !turns && watches ? ob_store_watch(worker->store) : -1;
    pthread_mutex_unlock(&worker->turn_lock);

    if (turns && rest_ms > 0) ob_sleep_us(rest_ms * 1000);
    has_news = !turns;
    if (turns) continue;
    ob_wait_readable(worker->thread.bell, news, sleep_ms);
    ob_bell_clear(worker->thread.bell);
  }
}

static void destroy(ob_worker *worker, bool inherited) {
  const ob_courier *courier = &worker->setup->courier;
  ob_thread_stop(&worker->thread);
  if (courier->self) courier->stop(courier->self, inherited);
  ob_thread_destroy(&worker->thread);
  for (ob_claim *claim; (claim = TAILQ_FIRST(&worker->claims));) ob_drop_claim(worker, claim);
  for (size_t i = 0; i < worker->out.capacity; i++)
    if (worker->out.entries[i].pointer) ob_job_free(worker->out.entries[i].pointer);
  if (worker->store) ob_store_disconnect(worker->store, inherited);
  if (worker->desks[OB_COURIER].bell >= 0) close(worker->desks[OB_COURIER].bell);
  ob_catalog_free(&worker->catalog);
  ob_sweeper_free(&worker->sweeper);
  ob_arena_free(&worker->arena);
  ob_arena_free(&worker->turn_arena);
  ob_store_free(worker->store);
  pthread_mutex_destroy(&worker->lock);
  pthread_mutex_destroy(&worker->turn_lock);
  free(worker);
}

ob_worker *ob_worker_new(ob_setup *setup, int bell, ob_error *error) {
  ob_worker *worker = malloc(sizeof *worker);
  if (!worker) {
    ob_fail_memory(error);
    return NULL;
  }
  int64_t id = ob_random();
  *worker = (ob_worker){
      .setup = setup,
      .id = id,
      .turn_lock = PTHREAD_MUTEX_INITIALIZER,
      .store =
          ob_store_new(setup->driver, (ob_store_options){setup->store.url, .for_worker = true}),
      .due_by = OB_NEVER,
      .lock = PTHREAD_MUTEX_INITIALIZER,
      .arena.error = &worker->error,
      .desks = {[OB_LUA] = {.bell = bell, .asleep = true},
                [OB_COURIER] = {.bell = ob_bell_open(error), .asleep = true}},
      .last_ticket = id / 2, /* a ticket from before a fork means nothing to the child's worker */
      .turn_at = OB_NEVER,
  };
  TAILQ_INIT(&worker->claims);
  for (int i = 0; i < OB_CONSUMER_COUNT; i++) TAILQ_INIT(&worker->desks[i].turns);
  if (!worker->store) ob_fail_memory(error);
  if (!error->code && ob_thread_init(&worker->thread, run, worker, error)) {
    worker->turn_arena.error = &worker->store->error;
    return worker;
  }
  destroy(worker, false);
  return NULL;
}

static void fail_unfinished_handlers(ob_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  for (size_t i = 0; i < worker->out.capacity; i++) {
    ob_job *job = worker->out.entries[i].pointer;
    if (!job || job->on_wire || !job->claim || job->verdict != OB_JOB_OPEN) continue;
    ob_outcome outcome = {OB_FAILED, .error = OB_TEXT("the box was closed while its handler ran")};
    ob_finish_job(worker, job, &outcome, ob_steady_ms());
  }
  pthread_mutex_unlock(&worker->lock);
}

void ob_worker_free(ob_worker *worker) {
  if (!worker) return;
  ob_thread_stop(&worker->thread);
  ob_worker_end_batch(worker);
  ob_worker_stop(worker);
  fail_unfinished_handlers(worker);
  ob_error error = {0};
  for (bool done = false; !done && ob_worker_advance(worker, OB_SETTLE_MS, &done, &error);) {}
  if (error.code)
    ob_say(&worker->setup->log, OB_WARN, OB_NO_TOPIC, "leases are left to expire: %s",
           error.message);
  destroy(worker, false);
}

void ob_worker_park(ob_worker *worker) {
  const ob_courier *courier = &worker->setup->courier;
  ob_thread_park(&worker->thread);
  if (courier->self) courier->park(courier->self);
  ob_store_park(worker->store);
}

void ob_worker_unpark(ob_worker *worker) {
  const ob_courier *courier = &worker->setup->courier;
  if (!worker->store->connected) worker->turn_at = 0; /* to watch the store again */
  if (courier->self) courier->unpark(courier->self);
  ob_thread_unpark(&worker->thread);
}

void ob_worker_disown(ob_worker *worker) { destroy(worker, true); }

bool ob_worker_offer(ob_worker *worker, ob_text name, ob_kind kind, bool offered, ob_error *error) {
  pthread_mutex_lock(&worker->lock);
  bool fits = ob_map_reserve(&worker->arena, &worker->offers, 1);
  ob_map_set_number(&worker->arena, &worker->offers, ob_offer_key(name, kind), offered);
  worker->offers_changed = true;
  ob_request_turn(worker, 0);
  pthread_mutex_unlock(&worker->lock);
  return fits || ob_fail_memory(error);
}

void ob_worker_reconsider(ob_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  worker->resume_after = worker->turns_begun + 1;
  ob_request_turn(worker, 0);
  pthread_mutex_unlock(&worker->lock);
}

bool ob_worker_serve(ob_worker *worker, int64_t poll_ms, ob_error *error) {
  pthread_mutex_lock(&worker->lock);
  if (!worker->serving) {
    worker->serving = true;
    worker->idle_since = 0;
    worker->turn_at = 0;
    ob_bell_ring(worker->thread.bell);
  }
  worker->poll_ms = poll_ms;
  pthread_mutex_unlock(&worker->lock);
  return ob_thread_start(&worker->thread, error);
}

bool ob_worker_is_serving(ob_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  bool serving = worker->serving;
  pthread_mutex_unlock(&worker->lock);
  return serving;
}

void ob_worker_stop(ob_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  worker->serving = false;
  ob_request_turn(worker, 0);
  pthread_mutex_unlock(&worker->lock);
}

/* Returns the tally so far. */
static ob_tally set_batch(ob_worker *worker, bool batching, int64_t limit) {
  pthread_mutex_lock(&worker->turn_lock);
  pthread_mutex_lock(&worker->lock);
  ob_tally tally = worker->tally;
  worker->tally = (ob_tally){0};
  worker->batching = batching;
  worker->attended = batching || worker->store->shares_file;
  worker->budget = limit;
  worker->due_by = batching ? 0 : OB_NEVER;
  worker->sweep_at = 0;
  worker->turn_at = worker->turned_at = ob_steady_ms();
  if (batching || worker->serving || worker->claim_count) ob_bell_ring(worker->thread.bell);
  pthread_mutex_unlock(&worker->lock);
  pthread_mutex_unlock(&worker->turn_lock);
  return tally;
}

bool ob_worker_begin_batch(ob_worker *worker, int64_t limit, ob_error *error) {
  if (!ob_thread_start(&worker->thread, error)) return false;
  set_batch(worker, true, limit);
  return true;
}

ob_tally ob_worker_end_batch(ob_worker *worker) { return set_batch(worker, false, 0); }

bool ob_worker_advance(ob_worker *worker, int64_t longest_wait_ms, bool *done, ob_error *error) {
  pthread_mutex_lock(&worker->turn_lock);
  bool turned = !(worker->batching || worker->claim_count) || ob_turn(worker, OB_TURN_FULL, error);
  pthread_mutex_lock(&worker->lock);
  *done = !worker->claim_count && (worker->idle_since || !ob_wants_work(worker));
  ob_desk *desk = &worker->desks[OB_LUA];
  int64_t wait_ms = ob_min(worker->turn_at - ob_steady_ms(), longest_wait_ms);
  bool has_jobs = ob_wants_work(worker) && !TAILQ_EMPTY(&desk->turns);
  bool waits = turned && worker->claim_count && !has_jobs && wait_ms > 0;
  if (waits) {
    ob_bell_clear(desk->bell);
    desk->asleep = worker->attended = true;
  }
  pthread_mutex_unlock(&worker->lock);
  pthread_mutex_unlock(&worker->turn_lock);
  if (waits) ob_wait_readable(desk->bell, -1, wait_ms);
  return turned;
}

int64_t ob_worker_attend(ob_worker *worker, bool may_wait) {
  pthread_mutex_lock(&worker->lock);
  bool turns = worker->attended && ob_steady_ms() >= worker->turn_at;
  pthread_mutex_unlock(&worker->lock);
  if (turns) {
    pthread_mutex_lock(&worker->turn_lock);
    ob_turn(worker, may_wait ? OB_TURN_BRIEF : OB_TURN_WITHOUT_WAITING, &(ob_error){0});
    pthread_mutex_unlock(&worker->turn_lock);
    ob_bell_ring(worker->thread.bell);
  }
  pthread_mutex_lock(&worker->lock);
  bool is_idle = worker->idle_since && worker->turns_ended >= worker->resume_after;
  int64_t idle_ms = is_idle ? ob_steady_ms() - worker->idle_since : -1;
  pthread_mutex_unlock(&worker->lock);
  return idle_ms;
}
