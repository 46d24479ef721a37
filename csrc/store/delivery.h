/* A delivery on its way out of the store and back. The engine and the webhook sender meet here, and
 * know nothing else of each other. */
#pragma once

#include "base/error.h"
#include "store/records.h"

/* All of it stays valid until its ticket is finished. */
typedef struct {
  int64_t ticket;
  ob_event event;
  int64_t attempt; /* 1 for the first */
  const ob_subscription *subscription;
  int64_t revision; /* differs whenever the subscription's definition does */
  ob_text data;     /* JSON to send: the payload, or what a Lua `map` made of the event */
} ob_delivery;

typedef enum {
  OB_DELIVERED,
  OB_FAILED,
  OB_GAVE_UP,     /* a failure that no retry can mend */
  OB_GONE,        /* a failure that pauses the subscription */
  OB_UNREACHABLE, /* this worker may not make it: it stays pending, and is not charged */
} ob_result;

/* Its text is copied, cut to size and repaired, so it may be anything. */
typedef struct {
  ob_result result;
  ob_text error, detail;
  int64_t http_status;
  int64_t retry_after_ms; /* what the receiver asked for, or 0; heeded within limits */
  int64_t wait_ms;        /* with `has_wait`, replaces the backoff */
  bool has_wait;
  bool outage; /* the receiver seems to be down, whatever the event */
} ob_outcome;

/* Where a courier gets its work. Any thread may call these. */
typedef struct {
  void *source;
  int bell; /* rung when `take`, having found nothing, is worth calling again; `take` clears it */
  /* Respects each subscription's concurrency and order. NULL if nothing can start now. */
  const ob_delivery *(*take)(void *source);
  void (*finish)(void *source, int64_t ticket, const ob_outcome *outcome);
} ob_feed;

/* What makes webhook deliveries, on a thread of its own. It is started when the first is due. */
typedef struct {
  void *self;
  int64_t capacity; /* the most requests at once for plain webhooks, and again for mapped ones */
  /* Does nothing if it runs already. */
  bool (*start)(void *self, ob_feed feed, ob_error *error);
  /* Around a fork. While parked it has no thread, and holds no lock. */
  void (*park)(void *self);
  void (*unpark)(void *self);
  /* Drops what is in flight, unfinished. `inherited` connections are the parent's. */
  void (*stop)(void *self, bool inherited);
} ob_courier;
