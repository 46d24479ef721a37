/* A leased lane in a worker's memory: a window of its deliveries, and the order among them.
 * Nothing here touches the store, and the worker's lock covers all of it. */
#pragma once

#include <sys/queue.h>

#include "engine/definition.h"
#include "engine/positions.h"
#include "store/delivery.h"

/* The most deliveries that a claim loads ahead, and so the most that a crash can hide among. */
enum { OB_LARGEST_WINDOW = 8192 };
/* After so many failures in a row that look like an outage, a lane is only probed. */
enum { OB_OUTAGE_STREAK = 25 };

typedef struct ob_claim ob_claim;

/* What the store must be told about a finished job. */
typedef enum {
  OB_JOB_OPEN,
  OB_JOB_DELIVERED,
  OB_JOB_SKIPPED, /* the subscription now belongs to another tenant */
  OB_JOB_RETRY,
  OB_JOB_DEAD,
  OB_JOB_HELD,     /* an earlier event of its aggregate awaits a retry */
  OB_JOB_RETURNED, /* nothing: it was not made */
} ob_verdict;

/* A failed attempt, for the record. */
typedef struct {
  int64_t at, duration_ms, http_status;
  ob_text error, detail; /* they follow it in its allocation */
} ob_failure;

typedef struct ob_job {
  ob_delivery delivery; /* first, so that the two pointers convert */
  TAILQ_ENTRY(ob_job) link;
  struct ob_jobs *list; /* the one it is in */
  ob_claim *claim;      /* NULL once its claim has let go of it while it is still out */
  ob_definition *definition;

  int64_t aggregate;        /* 0 if it stands outside any order */
  struct ob_job *successor; /* the next job of that aggregate */
  bool blocked;             /* by the one before it */
  bool from_retry;          /* it has a retry row, and no bit in the queue */
  bool suspect;

  bool out; /* with a handler or the courier, which may read it until its ticket is finished */
  bool on_wire;
  bool doubtful; /* it went out while its receiver was not answering */
  int64_t started_at;
  char *mapped; /* owns `delivery.data` after a map */

  ob_verdict verdict;
  int64_t wait_ms;
  ob_failure *failure; /* NULL if memory ran out */
  char bytes[];
} ob_job;

typedef TAILQ_HEAD(ob_jobs, ob_job) ob_jobs;

/* Who takes a claim's jobs. */
typedef enum { OB_LUA, OB_COURIER, OB_CONSUMER_COUNT } ob_consumer;

struct ob_claim {
  TAILQ_ENTRY(ob_claim) link, turn;
  bool in_turn;
  int64_t lane;
  ob_definition *definition;
  ob_consumer consumer;

  /* The lease. Times are on this machine's steady clock. */
  int64_t token;
  int64_t acquired_at, renewed_at, progress_at;
  bool closing; /* starts and loads nothing more, and is released when what runs has finished */

  /* A job moves down these lists. */
  ob_jobs unstarted; /* in the order of loading */
  ob_jobs aside;     /* found blocked when their turn came */
  ob_jobs running;
  ob_jobs finished;
  ob_jobs settling;                        /* in an exchange, or in one whose commit is in doubt */
  int64_t waiting, in_flight;              /* the first two lists; the third */
  int64_t from_queue, from_retries, bytes; /* of all five */

  ob_error error; /* of the arena */
  ob_arena arena;
  ob_positions held; /* every job's position */
  ob_map tails;      /* by aggregate: the last job that a new one must heed */

  /* For loading. */
  int64_t window;
  int64_t cursor;           /* every queued position up to here is loaded */
  int64_t queued, retry_at; /* the lane's, as last seen */

  /* After a worker died here. */
  int64_t careful; /* as in the lane */
  int64_t victim;  /* the position it was making, until that is charged */
  int64_t marked;  /* the position that the lane says we are making */

  /* Outages. */
  int64_t streak, streak_position;
  int64_t asked_ms; /* by the last probe's Retry-After */
  bool answering;   /* its receiver replied to the last request that ended */
  bool gone, unreachable;
  char note[256];

  /* Of the exchange that is under way. */
  struct {
    bool drained; /* no job is open */
    bool closing;
    bool quiet; /* its lane is not written */
    bool lost;
    bool ends; /* released or lost */
    int64_t careful, mark, streak, asked_ms;
    bool gone;
    char note[256];
  } exchange;
};

/* NULL when memory runs out. */
ob_claim *ob_claim_new(int64_t lane, ob_definition *definition);
void ob_claim_free(ob_claim *claim);

/* Copies the event. `row` is its retry row, or NULL. NULL when memory runs out. */
ob_job *ob_job_new(ob_definition *definition, const ob_event *event, const ob_retry *row);
void ob_job_free(ob_job *job);

/* Whether `count` more jobs can be added. */
bool ob_claim_reserve(ob_claim *claim, size_t count);
/* Takes the job over. It is held at once if its aggregate waits: `in_store`, or here. */
void ob_claim_add(ob_claim *claim, ob_job *job, bool waits_in_store);

/* The job that is next in order and not blocked, or NULL. */
ob_job *ob_claim_next(ob_claim *claim);
/* Whether the lane must record that job before it starts. */
bool ob_claim_needs_mark(const ob_claim *claim, const ob_job *job);
/* That job, if it may start now. */
ob_job *ob_claim_startable(ob_claim *claim);
void ob_claim_start(ob_claim *claim, ob_job *job, int64_t now);

/* Decides what follows from an outcome, for the job and those behind it. */
void ob_claim_finish(ob_claim *claim, ob_job *job, const ob_outcome *outcome, int64_t now,
                     int64_t wall);
void ob_claim_skip(ob_claim *claim, ob_job *job);

/* Forgets the jobs that have not started. The store still has them. */
void ob_claim_unload(ob_claim *claim);
void ob_claim_begin_settling(ob_claim *claim);
/* Hands the settled jobs to `spent`, to be freed, but for those that are still out. */
void ob_claim_end_settling(ob_claim *claim, ob_jobs *spent);

static inline bool ob_claim_is_probing(const ob_claim *claim) {
  return claim->streak >= OB_OUTAGE_STREAK;
}
