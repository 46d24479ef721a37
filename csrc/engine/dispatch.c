/* Handing loaded deliveries to Lua and the courier, and taking their outcomes. */
#include "engine/worker_state.h"

enum {
  SLICE_MS = 5, /* for which one subscription may keep Lua before the next has its turn */
  SETTLE_COUNT = 2048,
};

void ob_wake(ob_desk *desk) {
  if (desk->asleep) ob_bell_ring(desk->bell);
  desk->asleep = false;
}

void ob_request_turn(ob_worker *worker, int64_t at) {
  if (at >= worker->turn_at) return;
  worker->turn_at = at;
  if (worker->attended) ob_wake(&worker->desks[OB_LUA]);
  if (!worker->batching) ob_bell_ring(worker->thread.bell);
}

static void leave_turns(ob_worker *worker, ob_claim *claim) {
  if (claim->in_turn) TAILQ_REMOVE(&worker->desks[claim->consumer].turns, claim, turn);
  claim->in_turn = false;
}

/* A newcomer goes first, and so does not wait behind a backlog or behind receivers that hang. */
void ob_present(ob_worker *worker, ob_claim *claim) {
  if (!ob_claim_startable(claim)) return;
  ob_desk *desk = &worker->desks[claim->consumer];
  if (!claim->in_turn) {
    bool is_new = claim->consumer == OB_LUA || !(claim->answering || claim->streak);
    if (is_new && !worker->batching) TAILQ_INSERT_HEAD(&desk->turns, claim, turn);
    else TAILQ_INSERT_TAIL(&desk->turns, claim, turn);
    claim->in_turn = true;
  }
  ob_wake(desk);
}

void ob_drop_claim(ob_worker *worker, ob_claim *claim) {
  leave_turns(worker, claim);
  TAILQ_REMOVE(&worker->claims, claim, link);
  worker->claim_count--;
  ob_map_set_pointer(&worker->turn_arena, &worker->by_subscription, ob_subscription_of(claim->lane),
                     NULL);
  ob_claim_free(claim);
}

static void rotate(ob_desk *desk, ob_claim *claim, int64_t now) {
  TAILQ_REMOVE(&desk->turns, claim, turn);
  TAILQ_INSERT_TAIL(&desk->turns, claim, turn);
  desk->turn_since = now;
}

static bool may_start(const ob_worker *worker, ob_consumer consumer, int64_t now) {
  bool owes_turn = consumer == OB_LUA && worker->attended && now >= worker->turn_at;
  return ob_wants_work(worker) && !owes_turn && worker->turns_ended >= worker->resume_after;
}

/* Webhooks share a bounded number of sockets, and none takes more than it leaves free. Receivers
 * that are not answering share a quarter of them, so however many hang, the healthy have room. A
 * lone request may go further, to find out, and furthest if its receiver has not been failing. */
static bool has_room(const ob_worker *worker, const ob_claim *claim) {
  if (claim->definition->kind == OB_HANDLER) return true;
  const ob_desk *desk = &worker->desks[claim->consumer];
  int64_t capacity = worker->setup->courier.capacity, room = capacity - desk->requests;
  int64_t eighths = claim->in_flight ? 2 : claim->streak ? 3 : 4;
  if (!claim->answering) room = ob_min(room, capacity * eighths / 8 - desk->doubtful);
  return claim->in_flight < room;
}

static void count_request(ob_worker *worker, const ob_job *job, int change) {
  if (job->definition->kind == OB_HANDLER) return;
  ob_desk *desk = &worker->desks[job->definition->kind == OB_WEBHOOK ? OB_COURIER : OB_LUA];
  desk->requests += change;
  if (job->doubtful) desk->doubtful += change;
}

/* A claim without room keeps its place with the courier, which looks again after each reply. For
 * Lua, the next exchange presents it again. */
static ob_job *find_job(ob_worker *worker, ob_consumer consumer, int64_t now) {
  for (ob_claim *claim = TAILQ_FIRST(&worker->desks[consumer].turns), *next; claim; claim = next) {
    next = TAILQ_NEXT(claim, turn);
    /* A process that was stopped must not act on a lease that another may hold by now. */
    bool lease_holds = now - claim->renewed_at < worker->setup->lease_ms;
    ob_job *job = lease_holds ? ob_claim_startable(claim) : NULL;
    if (job && has_room(worker, claim)) return job;
    if (!job || consumer == OB_LUA) leave_turns(worker, claim);
  }
  return NULL;
}

static ob_job *start_job(ob_worker *worker, ob_consumer consumer, int64_t now) {
  ob_desk *desk = &worker->desks[consumer];
  if (!may_start(worker, consumer, now) || !ob_map_reserve(&worker->arena, &worker->out, 1))
    return NULL;
  ob_claim *claim = TAILQ_FIRST(&desk->turns);
  if (claim && consumer == OB_LUA && (worker->batching || now - desk->turn_since >= SLICE_MS))
    if (claim->progress_at >= desk->turn_since) rotate(desk, claim, now);
  ob_job *job = find_job(worker, consumer, now);
  if (!job) return NULL;

  claim = job->claim;
  if (consumer == OB_COURIER) rotate(desk, claim, now);
  ob_claim_start(claim, job, now);
  job->doubtful = !claim->answering;
  count_request(worker, job, 1);
  job->out = true;
  job->on_wire = consumer == OB_COURIER;
  job->delivery.ticket = ++worker->last_ticket;
  ob_map_set_pointer(&worker->arena, &worker->out, job->delivery.ticket, job);
  worker->budget--;
  bool has_more = claim->queued > claim->from_queue || claim->from_retries;
  bool wants_more = !worker->batching || worker->budget > claim->waiting;
  if (has_more && wants_more && claim->waiting == claim->window / 2) ob_request_turn(worker, now);
  return job;
}

static void fall_asleep(ob_desk *desk) {
  ob_bell_clear(desk->bell);
  desk->asleep = true;
}

const ob_delivery *ob_worker_take(ob_worker *worker, ob_kind *kind) {
  int64_t now = ob_steady_ms();
  pthread_mutex_lock(&worker->lock);
  if (worker->overlooked) { /* let the subscriptions that were given back in again first */
    worker->overlooked = false;
    worker->resume_after = worker->turns_begun + 1;
    ob_request_turn(worker, now);
  }
  ob_job *job = start_job(worker, OB_LUA, now);
  worker->lua_busy_since = job ? now : 0;
  if (job) {
    worker->lua_busy_on = job->claim->lane;
    *kind = job->definition->kind;
  } else {
    fall_asleep(&worker->desks[OB_LUA]);
    if (worker->attended && now >= worker->turn_at) ob_wake(&worker->desks[OB_LUA]);
  }
  pthread_mutex_unlock(&worker->lock);
  return job ? &job->delivery : NULL;
}

void ob_finish_job(ob_worker *worker, ob_job *job, const ob_outcome *outcome, int64_t now) {
  ob_claim *claim = job->claim;
  bool delivered = outcome->result == OB_DELIVERED;
  ob_claim_finish(claim, job, outcome, now, delivered ? 0 : ob_clock_now(&worker->setup->clock));
  if (outcome->result == OB_UNREACHABLE) worker->budget++;
  else *(delivered ? &worker->tally.delivered : &worker->tally.failed) += 1;

  if (!worker->unsettled++) worker->unsettled_since = now;
  bool stalled = !claim->in_flight && (!ob_claim_startable(claim) || !ob_wants_work(worker));
  bool urgent = stalled || worker->unsettled == SETTLE_COUNT;
  if (urgent) worker->unsettled_since = 0;
  ob_request_turn(worker, urgent ? now : worker->unsettled_since + OB_SETTLE_MS);
  ob_present(worker, claim);
}

static void finish_ticket(ob_worker *worker, int64_t ticket, const ob_outcome *outcome) {
  ob_job *job = ob_map_get(&worker->out, ticket).pointer;
  if (!job) return;
  ob_map_set_pointer(&worker->arena, &worker->out, ticket, NULL);
  job->out = false;
  count_request(worker, job, -1);
  if (!job->on_wire) worker->lua_busy_since = 0;
  if (!job->claim) ob_job_free(job);
  else if (job->verdict == OB_JOB_OPEN) ob_finish_job(worker, job, outcome, ob_steady_ms());
}

void ob_worker_finish(ob_worker *worker, int64_t ticket, const ob_outcome *outcome) {
  pthread_mutex_lock(&worker->lock);
  finish_ticket(worker, ticket, outcome);
  pthread_mutex_unlock(&worker->lock);
}

void ob_worker_forward(ob_worker *worker, int64_t ticket, ob_text data) {
  char *copy = malloc(data.size), *cursor = copy;
  pthread_mutex_lock(&worker->lock);
  ob_job *job = ob_map_get(&worker->out, ticket).pointer;
  if (job && job->claim && job->verdict == OB_JOB_OPEN && copy &&
      ob_reserve(&worker->arena, &worker->forwarded, 1)) {
    job->delivery.data = ob_text_place(&cursor, data);
    job->mapped = copy;
    job->on_wire = true;
    worker->lua_busy_since = 0;
    ob_push(&worker->arena, &worker->forwarded, ticket);
    ob_wake(&worker->desks[OB_COURIER]);
  } else {
    free(copy);
    finish_ticket(worker, ticket, &(ob_outcome){OB_FAILED, .error = OB_TEXT("out of memory")});
  }
  pthread_mutex_unlock(&worker->lock);
}

static ob_job *take_forwarded(ob_worker *worker) {
  if (!worker->forwarded.count) return NULL;
  int64_t ticket = worker->forwarded.items[worker->forwarded_taken++];
  if (worker->forwarded_taken == worker->forwarded.count)
    worker->forwarded_taken = worker->forwarded.count = 0;
  return ob_map_get(&worker->out, ticket).pointer;
}

static const ob_delivery *take_for_courier(void *source) {
  ob_worker *worker = source;
  int64_t now = ob_steady_ms();
  pthread_mutex_lock(&worker->lock);
  ob_job *job = take_forwarded(worker);
  if (!job) job = start_job(worker, OB_COURIER, now);
  if (!job && !worker->desks[OB_COURIER].asleep) fall_asleep(&worker->desks[OB_COURIER]);
  pthread_mutex_unlock(&worker->lock);
  return job ? &job->delivery : NULL;
}

static void finish_for_courier(void *source, int64_t ticket, const ob_outcome *outcome) {
  ob_worker_finish(source, ticket, outcome);
}

ob_feed ob_worker_feed(ob_worker *worker) {
  return (ob_feed){worker, worker->desks[OB_COURIER].bell, take_for_courier, finish_for_courier};
}
