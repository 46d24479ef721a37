#include "engine/claim.h"

#include <stdio.h>

enum { LONGEST_ERROR = 1024, LONGEST_DETAIL = 4096 };

static void move(ob_job *job, ob_jobs *list) {
  if (job->list) TAILQ_REMOVE(job->list, job, link);
  job->list = list;
  if (list) TAILQ_INSERT_TAIL(list, job, link);
}

ob_job *ob_job_new(ob_definition *definition, const ob_event *event, const ob_retry *row) {
  ob_event copy = *event;
  ob_text *texts[] = {&copy.tenant, &copy.type,   &copy.aggregate_type, &copy.aggregate_id,
                      &copy.id,     &copy.defect, &copy.payload};
  size_t size = sizeof(ob_job);
  for (size_t i = 0; i < OB_COUNT(texts); i++) size += texts[i]->size;
  ob_job *job = malloc(size);
  if (!job) return NULL;

  *job = (ob_job){.definition = ob_definition_share(definition)};
  char *cursor = job->bytes;
  for (size_t i = 0; i < OB_COUNT(texts); i++) *texts[i] = ob_text_place(&cursor, *texts[i]);
  job->delivery = (ob_delivery){.event = copy,
                                .attempt = row ? row->attempts + 1 : 1,
                                .subscription = &definition->row,
                                .revision = definition->revision,
                                .data = copy.payload};
  job->from_retry = row != NULL;
  job->suspect = row && row->suspect;
  if (row) job->aggregate = row->aggregate;
  else if (definition->ordered && !event->delay_ms) job->aggregate = ob_aggregate_of(event);
  return job;
}

void ob_job_free(ob_job *job) {
  ob_definition_drop(job->definition);
  free(job->failure);
  free(job->mapped);
  free(job);
}

ob_claim *ob_claim_new(int64_t lane, ob_definition *definition) {
  ob_claim *claim = calloc(1, sizeof *claim);
  if (!claim) return NULL;
  claim->lane = lane;
  claim->definition = ob_definition_share(definition);
  claim->consumer = definition->kind == OB_WEBHOOK ? OB_COURIER : OB_LUA;
  claim->arena.error = &claim->error;
  TAILQ_INIT(&claim->unstarted);
  TAILQ_INIT(&claim->aside);
  TAILQ_INIT(&claim->running);
  TAILQ_INIT(&claim->finished);
  TAILQ_INIT(&claim->settling);
  return claim;
}

/* Empties one of the claim's lists into `spent`, or frees its jobs if that is NULL. */
static void let_go(ob_claim *claim, ob_jobs *list, ob_jobs *spent) {
  for (ob_job *job = TAILQ_FIRST(list), *next; job; job = next) {
    next = TAILQ_NEXT(job, link);
    ob_positions_drop(&claim->arena, &claim->held, job->delivery.event.position);
    if (job->aggregate && ob_map_get(&claim->tails, job->aggregate).pointer == job)
      ob_map_set_pointer(&claim->arena, &claim->tails, job->aggregate, NULL);
    *(job->from_retry ? &claim->from_retries : &claim->from_queue) -= 1;
    claim->bytes -= job->delivery.event.size;
    job->claim = NULL;
    move(job, job->out ? NULL : spent);
    if (!job->out && !spent) ob_job_free(job);
  }
}

void ob_claim_free(ob_claim *claim) {
  ob_jobs *lists[] = {&claim->unstarted, &claim->aside, &claim->running, &claim->finished,
                      &claim->settling};
  for (size_t i = 0; i < OB_COUNT(lists); i++) let_go(claim, lists[i], NULL);
  ob_definition_drop(claim->definition);
  ob_arena_free(&claim->arena);
  free(claim);
}

bool ob_claim_reserve(ob_claim *claim, size_t count) {
  return ob_map_reserve(&claim->arena, &claim->held, count) &&
         ob_map_reserve(&claim->arena, &claim->tails, count);
}

/* Whether later events of the job's aggregate may not go yet. */
static bool holds_back(const ob_job *job) {
  return job->verdict != OB_JOB_DELIVERED && job->verdict != OB_JOB_SKIPPED &&
         job->verdict != OB_JOB_DEAD;
}

static void close_job(ob_claim *claim, ob_job *job, ob_verdict verdict) {
  *(job->list == &claim->running ? &claim->in_flight : &claim->waiting) -= 1;
  job->verdict = verdict;
  move(job, &claim->finished);
}

void ob_claim_add(ob_claim *claim, ob_job *job, bool waits_in_store) {
  job->claim = claim;
  move(job, &claim->unstarted);
  claim->waiting++;
  *(job->from_retry ? &claim->from_retries : &claim->from_queue) += 1;
  claim->bytes += job->delivery.event.size;
  ob_positions_add(&claim->arena, &claim->held, job->delivery.event.position);
  if (!job->aggregate) return;

  ob_job *tail = ob_map_get(&claim->tails, job->aggregate).pointer;
  bool behind_tail = tail && holds_back(tail);
  if (waits_in_store || (behind_tail && tail->verdict != OB_JOB_OPEN)) {
    close_job(claim, job, OB_JOB_HELD);
    return;
  }
  if (behind_tail) tail->successor = job;
  job->blocked = behind_tail;
  ob_map_set_pointer(&claim->arena, &claim->tails, job->aggregate, job);
}

ob_job *ob_claim_next(ob_claim *claim) {
  ob_job *job;
  while ((job = TAILQ_FIRST(&claim->unstarted)) && job->blocked) move(job, &claim->aside);
  return job;
}

bool ob_claim_needs_mark(const ob_claim *claim, const ob_job *job) {
  return claim->consumer == OB_LUA && (claim->careful > 0 || job->suspect) &&
         claim->marked != job->delivery.event.position;
}

ob_job *ob_claim_startable(ob_claim *claim) {
  int64_t concurrency = ob_claim_is_probing(claim) ? 1 : claim->definition->concurrency;
  if (claim->closing || claim->in_flight >= concurrency) return NULL;
  ob_job *job = ob_claim_next(claim);
  if (!job || ob_claim_needs_mark(claim, job)) return NULL;
  /* While the lane names one job as the one being made, no other is. */
  return !claim->marked || claim->marked == job->delivery.event.position ? job : NULL;
}

void ob_claim_start(ob_claim *claim, ob_job *job, int64_t now) {
  move(job, &claim->running);
  claim->waiting--;
  claim->in_flight++;
  claim->progress_at = job->started_at = now;
}

/* Closes the job, and frees or holds the ones behind it. */
static void conclude(ob_claim *claim, ob_job *job, ob_verdict verdict) {
  close_job(claim, job, verdict);
  ob_job *next = job->successor;
  if (holds_back(job)) {
    for (; next; next = next->successor)
      close_job(claim, next, verdict == OB_JOB_RETURNED ? verdict : OB_JOB_HELD);
  } else if (next) {
    next->blocked = false;
    if (next->list != &claim->aside) return;
    move(next, NULL);
    next->list = &claim->unstarted;
    TAILQ_INSERT_HEAD(&claim->unstarted, next, link);
  }
}

void ob_claim_skip(ob_claim *claim, ob_job *job) { conclude(claim, job, OB_JOB_SKIPPED); }

static ob_failure *record_failure(const ob_outcome *outcome, int64_t duration_ms, int64_t wall) {
  size_t error_room = (size_t)ob_min((int64_t)outcome->error.size * 3, LONGEST_ERROR);
  size_t detail_room = (size_t)ob_min((int64_t)outcome->detail.size * 3, LONGEST_DETAIL);
  ob_failure *failure = malloc(sizeof *failure + error_room + detail_room);
  if (!failure) return NULL;
  *failure = (ob_failure){wall, duration_ms, outcome->http_status, {0}, {0}};
  char *bytes = (char *)(failure + 1);
  failure->error = ob_utf8_repair(outcome->error, bytes, error_room);
  failure->detail = ob_utf8_repair(outcome->detail, bytes + error_room, detail_room);
  return failure;
}

/* A receiver may ask for as long as the cap, or the default cap if that is longer. */
static int64_t asked_wait(const ob_retry_policy *policy, const ob_outcome *outcome) {
  bool too_long = outcome->retry_after_ms > ob_max(policy->cap_ms, OB_DEFAULT_CAP_MS);
  return too_long ? policy->cap_ms : outcome->retry_after_ms;
}

static int64_t wait_after(const ob_job *job, const ob_outcome *outcome) {
  const ob_retry_policy *policy = &job->definition->retry;
  if (outcome->result == OB_GONE) return 0;
  if (outcome->has_wait) return outcome->wait_ms;
  int64_t attempt = job->delivery.attempt;
  uint64_t chance = ob_hash(job->delivery.event.id, (uint64_t)attempt);
  return ob_max(ob_backoff_ms(policy, attempt, chance), asked_wait(policy, outcome));
}

static void set_note(ob_claim *claim, const char *lead, ob_text cause) {
  size_t used = (size_t)snprintf(claim->note, sizeof claim->note, "%s", lead);
  used += ob_utf8_repair(cause, claim->note + used, sizeof claim->note - used - 1).size;
  claim->note[used] = '\0';
}

/* One event that fails again and again is no outage, so it counts once. */
static void watch_for_outage(ob_claim *claim, const ob_job *job, const ob_outcome *outcome) {
  int64_t position = job->delivery.event.position;
  bool was_probe = ob_claim_is_probing(claim) && !claim->closing;
  claim->answering = outcome->http_status != 0;
  if (!outcome->outage) {
    claim->streak = 0;
    if (!claim->closing) claim->note[0] = '\0';
  } else if (was_probe || (!ob_claim_is_probing(claim) && position != claim->streak_position)) {
    claim->streak++;
    claim->streak_position = position;
    if (!ob_claim_is_probing(claim)) return;
    set_note(claim, "the receiver seems to be down, and is only probed: ", outcome->error);
    claim->asked_ms = asked_wait(&job->definition->retry, outcome);
    claim->closing = true;
  }
}

void ob_claim_finish(ob_claim *claim, ob_job *job, const ob_outcome *outcome, int64_t now,
                     int64_t wall) {
  claim->progress_at = now;
  if (outcome->result == OB_UNREACHABLE) {
    set_note(claim, "", outcome->error);
    claim->unreachable = claim->closing = true;
    conclude(claim, job, OB_JOB_RETURNED);
    return;
  }
  if (job->on_wire) watch_for_outage(claim, job, outcome); /* a map says nothing of the receiver */
  if (job->started_at) claim->careful -= ob_compare(claim->careful, 0);
  if (outcome->result == OB_DELIVERED) {
    conclude(claim, job, OB_JOB_DELIVERED);
    return;
  }
  job->failure = record_failure(outcome, job->started_at ? now - job->started_at : 0, wall);
  job->wait_ms = wait_after(job, outcome);
  if (outcome->result == OB_GONE) {
    set_note(claim, "paused by the receiver: ", outcome->error);
    claim->gone = claim->closing = true;
  }
  bool exhausted = job->delivery.attempt >= job->definition->retry.attempts;
  bool dead = outcome->result == OB_GAVE_UP || (outcome->result == OB_FAILED && exhausted);
  conclude(claim, job, dead ? OB_JOB_DEAD : OB_JOB_RETRY);
}

void ob_claim_unload(ob_claim *claim) {
  let_go(claim, &claim->unstarted, NULL);
  let_go(claim, &claim->aside, NULL);
  claim->waiting = claim->cursor = 0;
  ob_jobs *lists[] = {&claim->settling, &claim->finished, &claim->running};
  for (size_t i = 0; i < OB_COUNT(lists); i++) {
    ob_job *job;
    TAILQ_FOREACH(job, lists[i], link) {
      job->successor = NULL;
      if (job->aggregate && holds_back(job))
        ob_map_set_pointer(&claim->arena, &claim->tails, job->aggregate, job);
    }
  }
}

void ob_claim_begin_settling(ob_claim *claim) {
  for (ob_job *job; (job = TAILQ_FIRST(&claim->finished));) move(job, &claim->settling);
}

void ob_claim_end_settling(ob_claim *claim, ob_jobs *spent) {
  let_go(claim, &claim->settling, spent);
}
