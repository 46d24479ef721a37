/* A spool is a ring of event records in a mapped file, so it outlives the process that fills it.
 *
 * Its owner holds a flock on it, and is the only writer. Anyone may read it, and whoever has stored
 * records releases their room. Offsets count all bytes ever written, and never repeat. */
#pragma once

#include "engine/setup.h"

enum { OB_SMALLEST_SPOOL = 9 << 20 }; /* the largest record fits on one side of any wrap */

typedef struct ob_spool_header ob_spool_header;

/* Zeroed means closed. */
typedef struct {
  ob_spool_header *header;
  int fd;
  int64_t id, capacity;
  int64_t allocated; /* of the ring: touching the rest would raise SIGBUS */
  char path[PATH_MAX];
} ob_spool;

/* Creates one in the box's directory, and owns it. */
bool ob_spool_create(ob_spool *spool, const ob_setup *setup, ob_error *error);

/* Opens another box's, and sets `orphaned` if its owner is gone; if so, it is ours until closed.
 * OB_NOT_FOUND means that it has vanished, or is not made yet. */
bool ob_spool_open(ob_spool *spool, const char *path, bool *orphaned, ob_error *error);

void ob_spool_close(ob_spool *spool);
/* Whether someone has deleted its file, which then protects nothing. */
bool ob_spool_is_unlinked(const ob_spool *spool);

/* Whether `name` is a spool's file name; if so, `tag` is the store's that it names. */
bool ob_spool_name(const char *name, uint64_t *tag);

typedef enum { OB_SPOOL_WRITTEN, OB_SPOOL_NO_ROOM, OB_SPOOL_FAILED } ob_spool_status;

/* `may_repeat` marks an event whose id may be in the store already. */
ob_spool_status ob_spool_write(ob_spool *spool, const ob_event *event, bool may_repeat,
                               ob_error *error);

/* Records that were read. Their text points into the spool, and holds until they are released. */
typedef struct {
  ob_events events;
  int64_t end;     /* the offset after them */
  int64_t damaged; /* bytes passed over */
  bool may_repeat; /* any of them */
} ob_spool_batch;

/* A bounded batch of the records from `offset` on. */
ob_spool_batch ob_spool_read(ob_spool *spool, int64_t offset, ob_arena *arena);

int64_t ob_spool_written(const ob_spool *spool);
int64_t ob_spool_released(const ob_spool *spool);
void ob_spool_release(ob_spool *spool, int64_t offset);

static inline bool ob_spool_is_empty(const ob_spool *spool) {
  return !spool->header || ob_spool_released(spool) >= ob_spool_written(spool);
}
