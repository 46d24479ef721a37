/* The host's own writes, for outbox.drivers.mongodb. They have links of their own: the store's is
 * used between their calls, and its transactions may be ended by other processes. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/ids.h"
#include "store/mongodb/connection.h"
#include "store/mongodb/json.h"

enum { LONGEST_PAUSE_MS = 10 };

static void close_host(ob_host_link *host, bool inherited) {
  ob_link_close(&host->link, inherited);
  host->transaction = 0;
}

void ob_mongodb_close_hosts(ob_mongodb *self, bool inherited) {
  if (inherited) self->hosts.last_inherited = self->hosts.last_transaction;
  while (self->hosts.links) {
    ob_host_link *host = self->hosts.links;
    self->hosts.links = host->next;
    host->link.is_broken |= self->link.is_broken && !host->transaction;
    ob_orphans_add(&self->orphans, &host->link);
    close_host(host, inherited);
    free(host);
  }
}

static ob_host_link *add_host(ob_mongodb *self) {
  ob_host_link *host = malloc(sizeof *host);
  if (!host) {
    ob_fail_memory(&self->base.error);
    return NULL;
  }
  *host = (ob_host_link){.next = self->hosts.links, .link.error = &self->base.error};
  return self->hosts.links = host;
}

/* The link of that transaction, or for 0 a free one. NULL on failure. */
static ob_host_link *find_host(ob_mongodb *self, int64_t transaction) {
  ob_host_link *host = self->hosts.links;
  while (host && host->transaction != transaction) host = host->next;
  if (!host && transaction) {
    if (transaction <= self->hosts.last_inherited)
      ob_fail(&self->base.error, OB_INVALID, "the transaction belongs to the parent process");
    ob_fail(&self->base.error, OB_BUSY, "the transaction ended with its connection");
    return NULL;
  }
  if (!host) host = add_host(self);
  if (!host || host->link.client ||
      ob_link_open(&host->link, self->base.options.url, "host", OB_REPLY_TIMEOUT_MS))
    return host;
  close_host(host, false);
  return NULL;
}

static int64_t integer_of(ob_text digits) { return strtoll(digits.data, NULL, 10); }

/* Takes over `command`. A write outside a transaction waits for a majority by itself. */
static const bson_t *write_with(ob_host_link *host, bson_t *command) {
  if (!command) return NULL;
  if (!host->transaction)
    BCON_APPEND(command, "writeConcern", "{", "w", "majority", "j", BCON_BOOL(true), "}");
  return ob_link_run(&host->link, command);
}

/* The event's id is not `_id`, since a repeated `_id` would abort the host's transaction. The
 * server replaces an empty timestamp with the next of its own. */
static bson_t *intake_command(const ob_text *values) {
  static const char *const texts[] = {"eventId",       "tenantId",    "eventType",
                                      "aggregateType", "aggregateId", "payload"};
  OB_BSON document = BSON_INITIALIZER;
  BSON_APPEND_TIMESTAMP(&document, "seq", 0, 0);
  for (size_t i = 0; i < OB_COUNT(texts); i++, values++)
    bson_append_utf8(&document, texts[i], -1, values->data, (int)values->size);
  BSON_APPEND_INT64(&document, "createdAt", integer_of(values[0]));
  BSON_APPEND_INT64(&document, "delayMs", integer_of(values[1]));
  return BCON_NEW("insert", OB_INTAKE, "documents", "[", BCON_DOCUMENT(&document), "]");
}

/* A transaction that is open here belongs to the caller's own thread, and cannot end meanwhile. */
static ob_text pause_after_conflict(const ob_mongodb *self, int64_t waited_ms) {
  for (const ob_host_link *host = self->hosts.links; host; host = host->next)
    if (host->transaction) return OB_TEXT("");
  if (waited_ms >= self->base.patience_ms) return OB_TEXT("");
  ob_sleep_us(ob_random() % (ob_clamp(waited_ms, 1, LONGEST_PAUSE_MS) * 1000));
  return OB_TEXT("again");
}

static ob_text serve(ob_mongodb *self, ob_host_link *host, const char *request,
                     const ob_text *arguments, size_t count) {
  ob_arena *arena = &self->base.arena;
  ob_error *error = &self->base.error;
  bson_iter_t found;
  if (!strcmp(request, "begin")) {
    if (ob_link_begin(&host->link, OB_WRITES)) host->transaction = ++self->hosts.last_transaction;
    return ob_format(arena, "%" PRId64, host->transaction);
  }
  if (!strcmp(request, "commit") || !strcmp(request, "rollback")) {
    if (!strcmp(request, "commit")) ob_link_commit(&host->link);
    ob_link_abort(&host->link);
    host->transaction = 0;
  } else if (!strcmp(request, "emit") && count == 8) {
    write_with(host, intake_command(arguments));
  } else if (!strcmp(request, "write") && count == 1) {
    const bson_t *reply = write_with(host, ob_bson_from_json(arguments[0], error));
    return ob_format(arena, "%" PRId64, ob_bson_integer(reply, "n"));
  } else if (!strcmp(request, "find") && count == 1) {
    bson_t *command = ob_bson_from_json(arguments[0], error);
    if (command && ob_bson_find(ob_link_run(&host->link, command), "cursor.firstBatch", &found))
      return ob_bson_to_json(&found, arena);
  } else {
    ob_fail(error, OB_INVALID, "the MongoDB store has no request %s", request);
  }
  return OB_TEXT("");
}

/* The first argument of each request is the number of an open transaction, or 0.
 *   "begin"               returns such a number
 *   "commit", "rollback"
 *   "emit", ...           inserts an event, given in the order of intake_command
 *   "write", COMMAND      in Extended JSON; returns how many documents it matched
 *   "find", COMMAND       returns its first batch
 * Only "pause" takes how long a conflict has lasted instead, and may return "again". */
ob_text ob_mongodb_serve_host(ob_store *store, const char *request, const ob_text *arguments,
                              size_t count) {
  ob_mongodb *self = (ob_mongodb *)store;
  if (count && !strcmp(request, "pause"))
    return pause_after_conflict(self, integer_of(arguments[0]));
  if (!count) ob_fail(&store->error, OB_INVALID, "the request %s names no transaction", request);
  ob_host_link *host = count ? find_host(self, integer_of(arguments[0])) : NULL;
  return host ? serve(self, host, request, arguments + 1, count - 1) : OB_TEXT("");
}
