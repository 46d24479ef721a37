/* What all parts of one box share. It is fixed once the box is open, but for its clock and log. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "store/delivery.h"
#include "store/store.h"

/* Who may read and write spools: whoever may the database file. -1 leaves an owner as it is. */
typedef struct {
  mode_t mode;
  uid_t user;
  gid_t group;
} ob_permissions;

typedef struct {
  const ob_driver *driver;
  ob_store_options store;
  ob_courier courier;       /* zeroed if this box sends no webhooks */
  ob_durability durability; /* of a flush */
  int64_t flush_ms, flush_events, lease_ms;
  int64_t wait_ms; /* for a lock, or for room in the spool */
  ob_retry_policy retry;

  int64_t spool_bytes;
  char spool_dir[PATH_MAX];
  uint64_t spool_tag; /* names the store in its spools */
  ob_permissions permissions;

  ob_clock clock;
  ob_log log;
} ob_setup;
