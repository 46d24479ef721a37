/* The one interface of all stores: transactions over the tables of schema.h, the intake table, and
 * wake-ups. Routing, ordering, leases and backoff live above it.
 *
 * There are two locks. An append holds the head row's until it ends, so positions appear in order.
 * A change to deliveries holds the state row's, so the engine may read, decide and write as if it
 * were alone. No transaction takes both, so none can deadlock.
 *
 * A failure sticks in `store->error`. Every later call then does nothing and finds nothing, until
 * ob_store_end rolls back and reports it. One thread at a time uses a store. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/numbers.h"
#include "store/schema.h"

/* Stores are built apart from the core. Raise this with any change to the store headers. */
enum { OB_STORE_ABI = 2 };

typedef struct ob_store ob_store;
typedef struct ob_driver ob_driver;

typedef enum {
  OB_GLANCE,   /* no transaction: each read sees what is committed by then */
  OB_SNAPSHOT, /* all reads see one moment */
  OB_APPEND,   /* holds the head row's lock */
  OB_DELIVER,  /* holds the state row's lock */
} ob_access;

/* How much a commit must survive. */
typedef enum {
  OB_REDOABLE, /* nothing: if it is lost with all that follows, the work is only done again */
  OB_SETTLED,  /* whatever its worker survives: a server's crash, but not its own machine's */
  OB_DURABLE,  /* power loss */
} ob_durability;

/* What a transaction reads first, under its lock. */
typedef struct {
  int64_t head;
  ob_state state;
  int64_t now;     /* the store's own clock, in epoch milliseconds */
  bool has_intake; /* may be true in vain; looked at only with OB_GLANCE */
} ob_overview;

/* The argument of one condition. Lists are not empty; integers are ascending and distinct. */
typedef struct {
  int64_t low, high; /* the same for OB_EQUALS */
  const int64_t *integers;
  const ob_text *texts;
  size_t count;
} ob_match;

#define OB_IS(value)                                                                               \
  { .low = (value), .high = (value) }
#define OB_BETWEEN(from, to)                                                                       \
  { .low = (from), .high = (to) }
#define OB_FROM(value) OB_BETWEEN(value, INT64_MAX)
#define OB_ANY OB_FROM(INT64_MIN)
#define OB_AMONG(list)                                                                             \
  { .integers = (list).items, .count = (list).count }
#define OB_AMONG_TEXTS(items, size)                                                                \
  { .texts = (items), .count = (size) }

#define OB_UNLIMITED INT64_C(0x7FFFFFFF)

/* Records of any one table, in the store's arena. */
typedef struct {
  void *items;
  size_t count, capacity;
} ob_rows;

typedef OB_LIST(ob_event) ob_events;

typedef struct {
  const char *url;
  bool create;     /* or else a store that does not exist is OB_NOT_FOUND */
  bool for_worker; /* which reads the same events twice: to route them, and to load them */
} ob_store_options;

/* Each driver's own struct starts with this one. */
struct ob_store {
  const ob_driver *driver;
  ob_store_options options; /* borrowed */
  ob_error error;
  ob_arena arena;      /* emptied when the next transaction begins */
  int64_t patience_ms; /* how long to wait for a lock before OB_BUSY */
  bool polite;         /* in a shared file, also be OB_BUSY rather than spoil a reader's snapshot */
  bool connected, in_transaction;
  ob_access access;
  ob_durability durability;
  ob_overview overview;

  /* Set by the driver when it connects. */
  const char *file;     /* an embedded store's absolute path, else NULL */
  const char *database; /* a server's name for the database, else NULL */
  int64_t poll_ms;      /* the longest that an idle worker should go without looking */
  bool shares_file;     /* with a host whose writes fail if ours run beside them; kept current */
  ob_error warning;     /* what is wrong but stops nothing; a worker logs and clears it */
};

/* Only the functions below call these, and only while the store is connected and has no error.
 * A driver may hold writes back until its next read or the commit, but then copies them first.
 * It reports a lost connection as OB_UNAVAILABLE, and keeps passwords out of its messages. */
struct ob_driver {
  int abi;
  const char *name;
  size_t size;   /* of its own struct, which it gets zeroed */
  bool embedded; /* its connections must be closed before a fork */

  /* Connects, and creates or migrates the schema. It leaves a newer or foreign one untouched. */
  void (*connect)(ob_store *store);
  /* Also after a failed connect. `inherited` connections are the parent's: say nothing on them. */
  void (*disconnect)(ob_store *store, bool inherited);

  /* Begins as `access` and `durability` say, and fills in `overview`. */
  void (*begin)(ob_store *store);
  /* As durable as `durability` says by then, since the ledger may have raised it to OB_SETTLED.
   * With `announce`, workers that watch are woken once it is committed. */
  void (*commit)(ob_store *store, bool announce);
  /* Called despite an error, and perhaps with no transaction open. */
  void (*rollback)(ob_store *store);

  /* Adds rows by ob_store_add_row, with their text copied to the arena. Outside a transaction too.
   */
  void (*select)(ob_store *store, const ob_query *query, const ob_match *matches, int64_t limit,
                 ob_rows *rows);
  void (*remove)(ob_store *store, const ob_query *query, const ob_match *matches);
  /* Inserts records, or replaces those with the same key. Their keys are distinct. */
  void (*put)(ob_store *store, const ob_table *table, const void *records, size_t count);

  /* The oldest committed intake rows, unchecked, as events without `position` and `size`. It stops
   * at `limit` rows, or at the first that passes `bytes`. In one transaction, each call goes on
   * after the rows of the last. */
  void (*read_intake)(ob_store *store, int64_t limit, int64_t bytes, ob_events *events);
  /* Makes sure that exactly the rows read in this transaction are never read again. */
  void (*clear_intake)(ob_store *store);

  /* Optional. A descriptor that turns readable when there may be news, or -1. Called before each
   * wait, outside any transaction. */
  int (*watch)(ob_store *store);
  /* With `watch`. Empties that descriptor without blocking, and says whether there was news. */
  bool (*take_news)(ob_store *store);
  /* Optional. Stops any thread that `watch` started, as a fork requires, until the next `watch`. */
  void (*unwatch)(ob_store *store);
  /* Optional. Housekeeping in a quiet moment. Returns whether some is left to do later. */
  bool (*tidy)(ob_store *store);
  /* Optional. What only this kind of store does for a host's transactions: text in, text out. */
  ob_text (*serve_host)(ob_store *store, const char *request, const ob_text *arguments,
                        size_t count);
};

/* It connects on first use, and again after any loss. NULL when memory runs out. */
ob_store *ob_store_new(const ob_driver *driver, ob_store_options options);
void ob_store_free(ob_store *store);
void ob_store_disconnect(ob_store *store, bool inherited);

/* Leaves nothing that a fork would break: no embedded connection, and no thread. */
void ob_store_park(ob_store *store);

/* Forgets the last error and the last rows, and connects if need be. Reads may follow. */
bool ob_store_ready(ob_store *store);
/* ob_store_ready, then a transaction. It must be ended even if this fails. */
bool ob_store_begin(ob_store *store, ob_access access, ob_durability durability);
/* Commits, or after a failure rolls back and copies it to `error`. Rows stay readable. */
bool ob_store_end(ob_store *store, bool announce, ob_error *error);

static inline bool ob_store_ok(const ob_store *store) { return !store->error.code; }

/* ob_select(store, &list, query, limit, match...) replaces `list`, a list of the query's records.
 */
#define ob_select(store, list, query, limit, ...)                                                  \
  OB_ADOPT(list, ob_store_select(store, query, (const ob_match[]){__VA_ARGS__}, limit))

/* The next page of a query that is ordered by its first condition, a range. It moves
 * `matches[0].low` past the page, and never splits rows that are equal in that column. */
#define ob_select_page(store, list, query, matches)                                                \
  (OB_ADOPT(list, ob_store_select_page(store, query, matches)), (list)->count > 0)

#define ob_remove(store, query, ...) ob_store_remove(store, query, (const ob_match[]){__VA_ARGS__})
#define ob_put_all(store, table, list) ob_store_put(store, table, (list).items, (list).count)

#define OB_ADOPT(list, rows) ((void)memcpy(list, (ob_rows[]){rows}, sizeof *(list)))

ob_rows ob_store_select(ob_store *store, ob_query_id query, const ob_match *matches, int64_t limit);
ob_rows ob_store_select_page(ob_store *store, ob_query_id query, ob_match *matches);
void ob_store_remove(ob_store *store, ob_query_id query, const ob_match *matches);
void ob_store_put(ob_store *store, ob_table_id table, const void *records, size_t count);
ob_events ob_store_read_intake(ob_store *store);
void ob_store_clear_intake(ob_store *store);
int ob_store_watch(ob_store *store);
bool ob_store_take_news(ob_store *store);
bool ob_store_tidy(ob_store *store);

/* For drivers: a zeroed record at the end of `rows`, or NULL when memory runs out. */
void *ob_store_add_row(ob_store *store, const ob_table *table, ob_rows *rows);

/* For drivers: whether a store in format `version` may be used or migrated, where 0 means that none
 * was found. `name_taken` says that something called svelty_outbox exists. */
bool ob_store_accepts(ob_store *store, const char *where, int64_t version, bool name_taken);
