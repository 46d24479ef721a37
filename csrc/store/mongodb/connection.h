/* What the parts of the MongoDB store share. */
#pragma once

#include "base/thread.h"
#include "store/mongodb/link.h"
#include "store/store.h"

#define OB_INTAKE "svelty_outbox_intake"

/* How long a reply may take, unless the URL says. */
enum { OB_REPLY_TIMEOUT_MS = 20000 };

/* A transaction that may have been abandoned with a lock. */
typedef struct {
  uint64_t fingerprint; /* changes whenever it does anything */
  int64_t since;
} ob_suspect;

typedef struct {
  int64_t looked_at;      /* for suspects; 0 while locks are had */
  ob_suspect suspects[2]; /* as there are two locks */
  bool sees_only_own_user;
} ob_contention;

/* How far this transaction has read the intake collection. */
typedef struct {
  mongoc_collection_t *collection;
  mongoc_cursor_t *by_arrival, *by_stamp;
  bool is_exhausted;
  bson_t *ids;
  uint32_t count;
} ob_intake;

/* The thread that follows a change stream. */
typedef struct {
  ob_thread thread;
  int bell;               /* rung by the thread, which has it once `thread.run` is set */
  _Atomic int64_t cursor; /* the server's id of the stream, or 0 while there is none */
} ob_watcher;

/* A host's transaction has a link to itself. */
typedef struct ob_host_link {
  struct ob_host_link *next;
  int64_t transaction; /* or 0 while it is free */
  ob_link link;
} ob_host_link;

/* The numbers outlast a reconnection, so that none is given twice. */
typedef struct {
  ob_host_link *links;
  int64_t last_transaction, last_inherited;
} ob_hosts;

typedef struct {
  ob_store base;
  ob_link link;
  mongoc_collection_t *collections[OB_TABLE_COUNT];
  ob_contention contention;
  ob_intake intake;
  ob_watcher watcher;
  ob_hosts hosts;
  ob_orphans orphans;
} ob_mongodb;

/* migrations.c */
void ob_mongodb_migrate(ob_mongodb *self);

/* locks.c */
/* Begins a transaction that holds the lock which `access` names. */
void ob_mongodb_lock(ob_mongodb *self);
/* Makes its commit show in change streams as news. */
void ob_mongodb_announce(ob_mongodb *self);

/* rows.c */
void ob_mongodb_read_record(ob_mongodb *self, const ob_table *table, const bson_t *document,
                            void *record);
/* The next document, or NULL at the end or after a failure. */
const bson_t *ob_mongodb_next(ob_mongodb *self, mongoc_cursor_t *cursor);
void ob_mongodb_select(ob_store *store, const ob_query *query, const ob_match *matches,
                       int64_t limit, ob_rows *rows);
void ob_mongodb_remove(ob_store *store, const ob_query *query, const ob_match *matches);
void ob_mongodb_put(ob_store *store, const ob_table *table, const void *records, size_t count);

/* intake.c */
void ob_mongodb_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events);
void ob_mongodb_clear_intake(ob_store *store);
void ob_mongodb_rewind_intake(ob_mongodb *self);

/* news.c */
int ob_mongodb_watch(ob_store *store);
bool ob_mongodb_take_news(ob_store *store);
void ob_mongodb_unwatch(ob_store *store);
void ob_mongodb_close_watcher(ob_mongodb *self);

/* hosts.c */
ob_text ob_mongodb_serve_host(ob_store *store, const char *request, const ob_text *arguments,
                              size_t count);
void ob_mongodb_close_hosts(ob_mongodb *self, bool inherited);
