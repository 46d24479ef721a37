/* A box's buffer: its spool, and the thread that stores what is in it.
 *
 * In a file that is shared with the host there is no thread, since a write of ours at the wrong
 * moment would fail one of the host's. There, `emit` flushes when it can do so without waiting. */
#pragma once

#include "base/thread.h"
#include "engine/append.h"

/* One thread at a time calls the functions below; it is called the emitter. */
typedef struct {
  ob_setup *setup;
  ob_store *store;      /* the box's own connection, which the thread borrows */
  pthread_mutex_t lock; /* on `store` and `drain`, and on opening or closing `spool` */
  atomic_int wanting;   /* whether the emitter waits for that lock */
  ob_spool spool;
  ob_drain drain;
  ob_thread thread;

  _Atomic int64_t emitted; /* events, ever */
  _Atomic int64_t flushed; /* at least so many of them are stored */
  _Atomic int64_t ring_at; /* the emitter rings the thread when `emitted` gets here */
  int64_t waiting_since;   /* without a thread: when the oldest buffered event came */
  atomic_bool threadless, spool_is_lost;
  ob_error trouble; /* the last flush's failure, under `lock` */
} ob_flusher;

/* Takes `store` over. */
void ob_flusher_init(ob_flusher *flusher, ob_setup *setup, ob_store *store);

/* Once this returns true, the event survives the process. If the spool is full it waits for room.
 */
bool ob_flusher_emit(ob_flusher *flusher, const ob_event *event, bool may_repeat, ob_error *error);

/* Returns once all that was emitted is committed. */
bool ob_flusher_flush(ob_flusher *flusher, ob_error *error);

/* The store, for the emitter's own use until it is given back. */
ob_store *ob_flusher_borrow(ob_flusher *flusher);
void ob_flusher_give_back(ob_flusher *flusher);

/* In a forked child, with the thread parked: lets go of all that is the parent's. */
void ob_flusher_disown(ob_flusher *flusher);

/* Flushes and frees. What it could not store stays in the spool, for the next sweep. */
bool ob_flusher_close(ob_flusher *flusher, ob_error *error);
