/* Reading a leased lane's next deliveries. No lock is needed: only the lease's holder takes rows
 * away, and what others add at a lower position comes with a new generation. */
#include "engine/ledger.h"
#include "engine/worker_state.h"

/* What all of a worker's claims share. */
enum { ALL_JOBS = 16384, ALL_BYTES = 8 << 20, SMALLEST_WINDOW = 16 };
enum { HELD_BATCH = 512 };
/* Claims share a read of the log, until it has grown so large. */
enum { READ_EVENTS = 4096, READ_BYTES = 4 << 20 };

typedef struct {
  ob_worker *worker;
  ob_claim *claim;
  ob_store *store;
  ob_arena *arena;
  int64_t room, bytes; /* left for this load */
  int64_t cursor;
  bool probing;
  ob_queue_rows queue; /* read, and not yet gone through */
  bool queue_ends;     /* with those */
  ob_retry_rows retries;
  ob_integers fresh;
  ob_positions chosen;
} load;

static bool has_room(const load *self) { return self->room > 0 && self->bytes > 0; }

static bool choose(load *self, int64_t position, int64_t size) {
  if (ob_positions_has(&self->claim->held, position) || ob_positions_has(&self->chosen, position))
    return false;
  ob_positions_add(self->arena, &self->chosen, position);
  self->room--;
  self->bytes -= size;
  return true;
}

static bool choose_retry(load *self, const ob_retry *row) {
  if (!has_room(self) || !choose(self, row->position, row->size)) return false;
  ob_push(self->arena, &self->retries, *row);
  return true;
}

/* Due rows, then what is held behind them, so that a freed aggregate goes on in batches. A failure
 * wastes the rest of its batch: so those are small, and none follows a row that has failed before.
 */
static void choose_retries(load *self) {
  const ob_claim *claim = self->claim;
  int64_t due_by = ob_min(self->worker->store_now, self->worker->due_by);
  if (claim->retry_at > due_by || !has_room(self)) return;
  ob_retry_rows rows;
  ob_integers aggregates = {0};
  ob_select(self->store, &rows, OB_RETRIES_BY_DUE, self->room + claim->from_retries,
            OB_IS(claim->lane), OB_IS(OB_WAITING), OB_BETWEEN(0, due_by));
  OB_EACH(row, rows) {
    if (choose_retry(self, row) && row->aggregate && !row->attempts)
      ob_push(self->arena, &aggregates, row->aggregate);
  }
  ob_integers_order(&aggregates);
  ob_select(self->store, &rows, OB_RETRIES_OF_AGGREGATES,
            has_room(self) ? ob_min(self->room, HELD_BATCH) : 0, OB_IS(claim->lane), OB_IS(OB_HELD),
            OB_AMONG(aggregates));
  OB_EACH(row, rows) choose_retry(self, row);
}

/* It takes no more than the lane was known to have. Beyond that, a read that is not of one moment,
 * as on MongoDB, could show a later row without the last bits of an earlier one. */
static bool wants_fresh(const load *self) {
  const ob_claim *claim = self->claim;
  return has_room(self) && claim->from_queue + (int64_t)self->fresh.count < claim->queued;
}

/* Returns whether it got through the row. */
static bool choose_from_row(load *self, const ob_queued *row) {
  OB_EACH_POSITION(position, row->block, row->mask) {
    if (position <= self->cursor) continue;
    if (!wants_fresh(self)) return false;
    self->cursor = position;
    if (choose(self, position, row->largest)) ob_push(self->arena, &self->fresh, position);
  }
  return true;
}

static void choose_fresh(load *self, int64_t limit) {
  ob_queue_rows *rows = &self->queue;
  for (;; limit *= 4) {
    for (; rows->count; rows->items++, rows->count--)
      if (!choose_from_row(self, rows->items)) return;
    if (self->queue_ends || !wants_fresh(self)) return;
    ob_select(self->store, rows, OB_QUEUE_OF_LANE, limit, OB_IS(self->claim->lane),
              OB_FROM(ob_block_of(self->cursor + 1)));
    self->queue_ends = (int64_t)rows->count < limit;
  }
}

/* The delivery that the lane's last worker was making when it died. */
static void choose_victim(load *self) {
  const ob_claim *claim = self->claim;
  ob_integers position = {&self->claim->victim, 1, 1};
  ob_retry_rows rows;
  ob_select(self->store, &rows, OB_RETRIES_AT, 1, OB_AMONG(position), OB_IS(claim->lane));
  if (rows.count) choose_retry(self, rows.items);
  else if (choose(self, claim->victim, 0)) ob_push(self->arena, &self->fresh, claim->victim);
}

/* Neither kind may crowd the other out. A probe is a fresh event, so that none runs out of tries.
 */
static void choose_jobs(load *self) {
  if (self->claim->victim) {
    choose_victim(self);
    return;
  }
  /* A row may hold one event or 64, so the first read is a guess. */
  int64_t limit = self->room / OB_BLOCK_SIZE + SMALLEST_WINDOW + 1;
  int64_t kept = self->probing ? 0 : self->room / 2;
  int64_t kept_bytes = self->probing ? 0 : self->bytes / 2;
  self->room -= kept;
  self->bytes -= kept_bytes;
  choose_fresh(self, limit);
  self->room += kept;
  self->bytes += kept_bytes;
  if (!self->probing || !self->fresh.count) choose_retries(self);
  choose_fresh(self, limit);
}

static int compare_position(const void *position, const void *event) {
  return ob_compare(*(const int64_t *)position, ((const ob_event *)event)->position);
}

typedef OB_LIST(ob_job *) job_list;

static void make_job(load *self, job_list *jobs, const ob_event *event, const ob_retry *row) {
  ob_job *job = ob_job_new(self->claim->definition, event, row);
  if (job) ob_push(self->arena, jobs, job);
  else ob_fail_memory(&self->store->error);
}

/* An event that was deleted behind our back still has to leave its delivery rows. */
static ob_event find_event(ob_events events, size_t *hint, int64_t position) {
  const ob_event *event = *hint < events.count ? &events.items[*hint] : NULL;
  if (events.items && (!event || event->position != position))
    event = bsearch(&position, events.items, events.count, sizeof *event, compare_position);
  if (!event) return (ob_event){position, .defect = OB_TEXT("the event is missing from the log")};
  *hint = (size_t)(event - events.items) + 1;
  return *event;
}

static job_list make_jobs(load *self, ob_events events) {
  job_list jobs = {0};
  size_t hint = 0;
  if (!ob_reserve(self->arena, &jobs, self->retries.count + self->fresh.count) ||
      !ob_store_ok(self->store))
    return jobs;
  OB_EACH(row, self->retries) {
    ob_event event = find_event(events, &hint, row->position);
    make_job(self, &jobs, &event, row);
  }
  OB_EACH(position, self->fresh) {
    ob_event event = find_event(events, &hint, *position);
    make_job(self, &jobs, &event, NULL);
  }
  return jobs;
}

/* The aggregates among the fresh jobs that have an earlier event awaiting a retry. */
static ob_map find_waiting(load *self, job_list jobs) {
  ob_map waiting = {0};
  ob_integers aggregates = {0};
  if (self->claim->retry_at == OB_NEVER) return waiting;
  OB_EACH(job, jobs) {
    if (!(*job)->from_retry && (*job)->aggregate)
      ob_push(self->arena, &aggregates, (*job)->aggregate);
  }
  ob_integers_order(&aggregates);
  ob_retry_rows rows;
  ob_select(self->store, &rows, OB_RETRIES_OF_AGGREGATES, OB_UNLIMITED, OB_IS(self->claim->lane),
            OB_IS(OB_WAITING), OB_AMONG(aggregates));
  OB_EACH(row, rows) ob_map_set_number(self->arena, &waiting, row->aggregate, true);
  return waiting;
}

/* Under the worker's lock. Some jobs end without being made; those take no place in any order. */
static void add_job(load *self, ob_job *job, const ob_map *waiting, int64_t now) {
  ob_claim *claim = self->claim;
  const ob_event *event = &job->delivery.event;
  bool is_victim = event->position == claim->victim;
  bool is_foreign = event->id.size && !ob_serves_tenant(claim->definition, event->tenant);
  if (!job->from_retry && (is_foreign || event->defect.size)) job->aggregate = 0;
  ob_claim_add(claim, job, !job->from_retry && ob_map_get(waiting, job->aggregate).number);
  if (job->verdict != OB_JOB_OPEN || job->blocked) return;

  if (is_foreign) {
    ob_claim_skip(claim, job);
  } else if (event->defect.size || is_victim) {
    ob_outcome outcome = {OB_GAVE_UP, .error = event->defect};
    if (is_victim)
      outcome = (ob_outcome){OB_FAILED, .error = OB_TEXT("the worker died while handling it")};
    job->suspect = is_victim;
    self->worker->budget--;
    ob_finish_job(self->worker, job, &outcome, now);
  }
}

/* Under the worker's lock. */
static load plan(ob_worker *worker, ob_claim *claim) {
  load self = {worker, claim, worker->store, &worker->store->arena, .cursor = claim->cursor};
  int64_t fair_share = ob_clamp(ALL_JOBS / worker->claim_count, SMALLEST_WINDOW, OB_LARGEST_WINDOW);
  claim->window = ob_max(fair_share, 2 * claim->definition->concurrency);
  if (worker->batching)
    claim->window = ob_min(claim->window, (worker->budget - 1) / worker->claim_count + 1);
  self.probing = ob_claim_is_probing(claim);
  if (self.probing) claim->window = ob_min(claim->window, SMALLEST_WINDOW);
  if (!claim->closing && claim->waiting <= claim->window / 2)
    self.room = ob_min(claim->window - claim->waiting, READ_EVENTS);
  self.bytes = ALL_BYTES / worker->claim_count - claim->bytes;
  return self;
}

static void fill(load *self, ob_events events) {
  ob_worker *worker = self->worker;
  ob_claim *claim = self->claim;
  job_list jobs = make_jobs(self, events);
  ob_map waiting = find_waiting(self, jobs);

  int64_t now = ob_steady_ms();
  pthread_mutex_lock(&worker->lock);
  if (!ob_claim_reserve(claim, jobs.count)) ob_fail_memory(&self->store->error);
  bool loaded = ob_store_ok(self->store);
  if (loaded) {
    OB_EACH(job, jobs) add_job(self, *job, &waiting, now);
    claim->cursor = self->cursor;
    claim->victim = 0;
    /* Work for another exchange: jobs that were held at once, or a first mark. */
    if (jobs.count && !claim->in_flight && !ob_claim_startable(claim)) ob_request_turn(worker, now);
    ob_present(worker, claim);
  }
  pthread_mutex_unlock(&worker->lock);
  if (!loaded)
    OB_EACH(job, jobs) ob_job_free(*job);
}

/* Fills the claims from `first` on that share one read of the log, and returns the next. */
static load *fill_some(load *first, const load *end) {
  ob_arena *arena = first->arena;
  ob_integers positions = {0};
  load *next = first;
  for (int64_t bytes = 0; next < end && positions.count < READ_EVENTS && bytes < READ_BYTES;
       next++) {
    int64_t room = next->bytes;
    choose_jobs(next);
    bytes += room - next->bytes;
    OB_EACH(row, next->retries) ob_push(arena, &positions, row->position);
    OB_EACH(position, next->fresh) ob_push(arena, &positions, *position);
  }
  ob_integers_order(&positions);
  ob_events events;
  ob_select(first->store, &events, OB_EVENTS_AT, OB_UNLIMITED, OB_AMONG(positions));
  for (load *each = first; each < next; each++) fill(each, events);
  return next;
}

void ob_load(ob_worker *worker) {
  const ob_courier *courier = &worker->setup->courier;
  ob_arena *arena = &worker->store->arena;
  OB_LIST(load) loads = {0};
  ob_integers short_lanes = {0};
  bool has_webhooks = false;
  ob_claim *claim;
  pthread_mutex_lock(&worker->lock);
  TAILQ_FOREACH(claim, &worker->claims, link) {
    has_webhooks |= claim->definition->kind != OB_HANDLER;
    load planned = plan(worker, claim);
    if (!has_room(&planned)) continue;
    ob_push(arena, &loads, planned);
    if (claim->queued > claim->from_queue && claim->queued <= OB_SHORT_QUEUE)
      ob_push(arena, &short_lanes, claim->lane);
  }
  pthread_mutex_unlock(&worker->lock);
  if (has_webhooks) courier->start(courier->self, ob_worker_feed(worker), &worker->store->error);

  ob_map short_queues = ob_read_short_queues(worker->store, short_lanes);
  OB_EACH(each, loads) {
    const ob_queue_rows *rows = ob_map_get(&short_queues, each->claim->lane).pointer;
    if (rows) each->queue = *rows;
    each->queue_ends = rows != NULL;
  }
  ob_arena_mark mark = ob_arena_here(arena);
  for (load *next = loads.items; next && next < loads.items + loads.count;) {
    next = fill_some(next, loads.items + loads.count);
    ob_arena_rewind(arena, mark);
  }
}
