/* One libmongoc client with one session, and its failures in our terms. */
#pragma once

#include <mongoc/mongoc.h>

#include "base/error.h"

/* A bson_t that is destroyed at the end of its scope. */
#define OB_BSON __attribute__((cleanup(bson_destroy))) bson_t

/* Starts as `{.error = ...}`. While that error is set, commands do nothing. */
typedef struct {
  ob_error *error;
  mongoc_client_t *client;
  mongoc_client_session_t *session;
  const char *database;
  bson_t *reply;       /* to the last command, or NULL */
  int32_t code;        /* the server's, of the last failure, or 0 */
  bool in_transaction; /* as far as the server may know */
  bool is_broken;      /* nothing more should be said on it */
} ob_link;

/* Connects to the primary of a replica set. The server sees `role` in the application's name.
 * A reply may take `timeout_ms`, unless the URL says otherwise. */
bool ob_link_open(ob_link *link, const char *url, const char *role, int32_t timeout_ms);
/* Also after a failed open. */
void ob_link_close(ob_link *link, bool inherited);
const char *ob_link_name(const ob_link *link);

/* Both take over `command`, and return its reply or NULL. It lasts until the next command. */
const bson_t *ob_link_run(ob_link *link, bson_t *command);
/* In the admin database, and outside the session's transaction. */
const bson_t *ob_link_admin(ob_link *link, bson_t *command);
/* Adds the session to the options of one of libmongoc's own operations. */
void ob_link_add_session(ob_link *link, bson_t *options);

typedef enum {
  OB_READS,
  OB_WRITES,         /* its commit waits for the disks of a majority of the set */
  OB_WRITES_LOOSELY, /* only for the primary's memory */
} ob_intent;

/* The server shows this read concern for those that write, and another for the rest. */
#define OB_WRITERS_CONCERN "majority"

bool ob_link_begin(ob_link *link, ob_intent intent);
bool ob_link_commit(ob_link *link);
/* Works despite an error, and with no transaction open. */
void ob_link_abort(ob_link *link);

/* Sessions whose transaction the server may keep, though their link broke. Starts zeroed. */
typedef struct {
  uint8_t ids[8][16];
  size_t count;
} ob_orphans;

/* Before a link is closed. */
void ob_orphans_add(ob_orphans *orphans, const ob_link *link);
void ob_orphans_end(ob_orphans *orphans, ob_link *link);

/* Sets the link's error, and returns false. */
bool ob_link_fail(ob_link *link, const bson_error_t *cause);

/* Finds a dotted path. `document` may be NULL. */
bool ob_bson_find(const bson_t *document, const char *path, bson_iter_t *value);
/* 0 if it is absent. */
int64_t ob_bson_integer(const bson_t *document, const char *path);
/* NULL if it is absent. */
const char *ob_bson_string(const bson_t *document, const char *path);
/* A view of the document or array at `value`, which is empty if that is something else. */
const bson_t *ob_bson_view(const bson_iter_t *value, bson_t *view);
