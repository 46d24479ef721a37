/* What a store holds. Each record is one row, and each field one column of the same name.
 * Fields are 64-bit integers or UTF-8 text without NUL, and never null.
 *
 * Times named `due_at`, `retry_at`, `resume_at` and `expires_at` are on the store's steady clock
 * (see ob_state). All others are epoch milliseconds. */
#pragma once

#include "base/text.h"

/* Sets of positions are bit masks over aligned blocks: bit `position % 64` of block
 * `position / 64`. Bit 63 makes a mask negative. */
enum { OB_BLOCK_SHIFT = 6, OB_BLOCK_SIZE = 1 << OB_BLOCK_SHIFT };

/* A lane's key is `subscription * 256 + index`. */
enum { OB_LANE_SHIFT = 8, OB_MOST_LANES = 1 << OB_LANE_SHIFT };

enum { OB_LONGEST_NAME = 255 };

/* The one row that appends lock. */
typedef struct {
  int64_t id;       /* always 1 */
  int64_t position; /* the last one given out */
} ob_head;

/* The one row that every change to deliveries locks. */
typedef struct {
  int64_t id;         /* always 1 */
  int64_t identity;   /* random, set when the store is created */
  int64_t serial;     /* counts those changes */
  int64_t generation; /* counts the ones that a worker's loaded work must be checked against */
  int64_t routed;     /* every position up to here has its delivery rows */
  int64_t pruned;     /* how many events cleanup has deleted */
  int64_t clock;      /* the steady clock at the last change */
  int64_t skew;       /* steady clock minus the store's own; grows when that one steps back */
} ob_state;

/* The log. Its rows are never updated. */
typedef struct {
  int64_t position;
  ob_text tenant, type, aggregate_type, aggregate_id;
  int64_t created_at, delay_ms;
  int64_t size; /* of the payload */
  ob_text id;
  ob_text defect; /* why a row from the intake table can never be delivered, or empty */
  ob_text payload;
} ob_event;

typedef struct {
  int64_t id;
  ob_text name;
  int64_t lanes; /* in use now; the definition may ask for another number */
  int64_t paused;
  int64_t created_at;
  ob_text definition; /* JSON */
} ob_subscription;

/* One share of a subscription's work: its lease, and totals of its delivery rows. */
typedef struct {
  int64_t lane;
  int64_t due_at;   /* when it next has work; OB_NEVER if it has none */
  int64_t queued;   /* events in its queue rows */
  int64_t waiting;  /* its retry rows that are not dead */
  int64_t retry_at; /* when the first of those is due; OB_NEVER if none is */

  int64_t owner; /* the worker that holds the lease, or 0 */
  int64_t token; /* the serial of the owner's last change */
  int64_t expires_at;
  /* Deliveries still to be made one at a time, because a worker died here. If negative, so many are
   * made as usual, but one at a time should another die among them. */
  int64_t careful;
  int64_t running; /* the position of the one being made so, or 0 */

  int64_t streak;    /* failures in a row that look like an outage */
  int64_t resume_at; /* no work starts before this */

  int64_t served_at;
  int64_t delivered, failed; /* ever; `failed` counts attempts */
  int64_t minute;            /* of the last change, since the epoch */
  int64_t minute_delivered, minute_failed;
  ob_text note; /* why it is not moving, or empty */
} ob_lane;

/* Events that await their first attempt. */
typedef struct {
  int64_t lane, block, mask;
  int64_t largest; /* no payload among them is larger */
} ob_queued;

/* An aggregate that has held rows in a lane also has a waiting one there. */
typedef enum {
  OB_WAITING = 1, /* for `due_at` */
  OB_HELD = 2,    /* behind its aggregate's waiting row */
  OB_DEAD = 3,
} ob_retry_state;

/* One event that has left the queue unfinished: it failed, is delayed, or stands behind a failure.
 */
typedef struct {
  int64_t position, lane;
  int64_t state;
  int64_t aggregate; /* a hash; 0 if it stands outside any order, as a dead letter does */
  int64_t due_at;
  int64_t attempts; /* failed ones */
  int64_t suspect;  /* a worker died while making it */
  int64_t size;     /* of the payload */
} ob_retry;

/* Events that a subscription has finished with. Subscription 0 stands for "matched none". */
typedef struct {
  int64_t block, subscription, serial;
  int64_t discarded; /* rather than delivered */
  int64_t mask;
  int64_t settled_at;
} ob_receipt;

/* One failed attempt. */
typedef struct {
  int64_t position, subscription, serial;
  int64_t number;
  int64_t failed_at, duration_ms;
  int64_t http_status; /* or 0 */
  ob_text error;
  ob_text detail; /* a traceback, or the start of the reply */
} ob_attempt;

/* A lane's work in one minute. */
typedef struct {
  int64_t minute, lane;
  int64_t delivered, failed, backlog;
} ob_sample;

/* How far a spool has been stored. */
typedef struct {
  int64_t id;
  int64_t stored;
} ob_spool_mark;

/* A directory in which some box keeps spools for this store. */
typedef struct {
  int64_t id; /* a hash of the path */
  ob_text path;
} ob_spool_dir;
