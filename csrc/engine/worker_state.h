/* A worker's insides, for the files that make it up. Times are on this machine's steady clock,
 * unless they are said to be the store's. */
#pragma once

#include "base/thread.h"
#include "engine/catalog.h"
#include "engine/claim.h"
#include "engine/signals.h"
#include "engine/sweep.h"
#include "engine/worker.h"

/* Outcomes wait at most this long to be settled, which bounds what a crash repeats. */
enum { OB_SETTLE_MS = 50 };
/* A Lua function that has kept its thread this long stands in the way of other subscriptions. */
enum { OB_BLOCKED_MS = 250 };

typedef TAILQ_HEAD(ob_claims, ob_claim) ob_claims;

typedef struct {
  ob_claims turns;    /* claims that may have a job to start, the current one first */
  int64_t turn_since; /* of the current one */
  int bell;
  bool asleep;                /* it found nothing, and has not been rung since */
  int64_t requests, doubtful; /* webhook jobs that are out; those to receivers not yet heard from */
} ob_desk;

struct ob_worker {
  ob_setup *setup;
  int64_t id;
  ob_thread thread;

  /* Held for a whole turn. It covers this group, and is taken before `lock`. Only its holder adds
   * or removes claims, and touches their `settling` lists, leases and loading state. */
  pthread_mutex_t turn_lock;
  ob_store *store;
  ob_catalog catalog;
  ob_sweeper sweeper;
  ob_arena turn_arena;
  ob_map by_subscription; /* the claim, of which each subscription has at most one */
  ob_map shunned;         /* by definition's revision: until when it is left to other workers */
  int64_t generation;     /* that the claims' jobs were loaded in */
  int64_t store_now;      /* the store's steady clock at the last look */
  int64_t due_by;         /* the store's: a batch takes nothing that is due later; 0 until known */
  int64_t sweep_at, heartbeat_at, news_at, rest_until;
  int64_t failures, failing_since;
  bool failure_reported, sweep_wanted;

  /* Held briefly. It covers the rest, and the claims. */
  pthread_mutex_t lock;
  ob_error error; /* of the arena */
  ob_arena arena;
  ob_claims claims;
  int64_t claim_count;
  ob_desk desks[OB_CONSUMER_COUNT];
  ob_map offers; /* by a hash of kind and name */
  ob_map out;    /* jobs by ticket */
  ob_integers forwarded;
  size_t forwarded_taken;
  int64_t last_ticket;

  bool serving, batching, attended;
  bool deferred; /* a write is due that only Lua's thread may make */
  bool offers_changed;
  int64_t poll_ms;
  int64_t budget; /* deliveries that a batch may still start */
  ob_tally tally;

  int64_t turn_at, turned_at;          /* the next turn is due; the last one ended */
  int64_t turns_begun, turns_ended;    /* counts */
  int64_t resume_after;                /* nothing starts before that many have ended */
  int64_t idle_since;                  /* or 0 */
  int64_t unsettled, unsettled_since;  /* outcomes that no exchange has picked up */
  int64_t lua_busy_since, lua_busy_on; /* 0 between Lua functions; the lane it works on */
  bool overlooked;                     /* Lua's work was passed over while it was blocked */
};

static inline bool ob_lua_is_blocked(const ob_worker *worker, int64_t now) {
  return worker->lua_busy_since && now - worker->lua_busy_since >= OB_BLOCKED_MS;
}

static inline bool ob_wants_work(const ob_worker *worker) {
  return worker->batching ? worker->budget > 0 : worker->serving && !ob_is_signalled(worker->setup);
}

static inline int64_t ob_offer_key(ob_text name, ob_kind kind) {
  return (int64_t)ob_hash(name, kind);
}

/* dispatch.c. All but the first are called under `lock`. */
ob_feed ob_worker_feed(ob_worker *worker);
/* Brings the next turn forward, and wakes whoever must take it. */
void ob_request_turn(ob_worker *worker, int64_t at);
/* Lets the claim's consumer know if it has a job to start. */
void ob_present(ob_worker *worker, ob_claim *claim);
void ob_wake(ob_desk *desk);
/* Ends a job of a claim, whether or not it is out. */
void ob_finish_job(ob_worker *worker, ob_job *job, const ob_outcome *outcome, int64_t now);
void ob_drop_claim(ob_worker *worker, ob_claim *claim);

/* leases.c. These are called under `turn_lock` alone, like all below. */

/* What the lanes that have work mean to this worker. */
typedef struct {
  OB_LIST(const ob_lane *) free; /* that it should lease now, the longest unserved first */
  int64_t next_due;              /* the store's: when more may be */
} ob_survey;

/* Whether this worker could serve it, were it not paused. Under `lock`. */
bool ob_can_serve(const ob_worker *worker, const ob_definition *definition);
ob_survey ob_survey_lanes(ob_worker *worker, ob_arena *arena, const ob_map *lanes);
/* Applies the rules on timeouts, stops and crashes to each claim. Returns when the next exchange is
 * due for their sake; `vital` is set if a lease depends on it. Under `lock`. */
int64_t ob_review_claims(ob_worker *worker, int64_t now, bool *vital);

/* exchange.c: one transaction that settles, routes, and renews, releases and takes leases. */
bool ob_exchange(ob_worker *worker, int64_t *next_due, ob_error *error);

/* load.c: fills the windows that run low. */
void ob_load(ob_worker *worker);

/* turn.c */
typedef enum {
  OB_TURN_FULL,  /* waits for locks as long as any call, and reports failure to its caller */
  OB_TURN_BRIEF, /* like the rest, logs a failure */
  OB_TURN_WITHOUT_WAITING, /* for any lock */
  OB_TURN_STANDING_IN,     /* for Lua's thread, if the worker is attended: writes only if it must */
} ob_turn_mode;

bool ob_turn(ob_worker *worker, ob_turn_mode mode, ob_error *error);
