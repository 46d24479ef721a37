#include "store/mongodb/link.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "store/mongodb/url.h"

enum { MAJORITY_TIMEOUT_MS = 10000, WIRE_VERSION_7_0 = 21 };

/* The server's codes, which libmongoc does not name. */
static ob_code classify_reply(uint32_t code) {
  switch (code) {
  case 24:  /* LockTimeout */
  case 43:  /* CursorNotFound */
  case 112: /* WriteConflict */
  case 237: /* CursorKilled */
  case 246: /* SnapshotUnavailable */
  case 251: /* NoSuchTransaction */
  case 290: /* TransactionExceededLifetimeLimitSeconds */
  case 365: /* TemporarilyUnavailable */
  case 11601: /* Interrupted */ return OB_BUSY;
  case 91:    /* ShutdownInProgress */
  case 189:   /* PrimarySteppedDown */
  case 262:   /* ExceededTimeLimit */
  case 10107: /* NotWritablePrimary */
  case 11600: /* InterruptedAtShutdown */
  case 11602: /* InterruptedDueToReplStateChange */
  case 13435: /* NotPrimaryNoSecondaryOk */
  case 13436: /* NotPrimaryOrSecondary */ return OB_UNAVAILABLE;
  case 11000: /* DuplicateKey */ return OB_CONFLICT;
  case 14031: /* OutOfDiskSpace */ return OB_FULL;
  default: return OB_IO;
  }
}

static ob_code classify(const bson_error_t *cause) {
  switch (cause->domain) {
  case MONGOC_ERROR_SERVER: return classify_reply(cause->code);
  case MONGOC_ERROR_CLIENT:
  case MONGOC_ERROR_STREAM:
  case MONGOC_ERROR_PROTOCOL:
  case MONGOC_ERROR_SERVER_SELECTION:
  case MONGOC_ERROR_WRITE_CONCERN: return OB_UNAVAILABLE;
  default: return OB_IO;
  }
}

bool ob_link_fail(ob_link *link, const bson_error_t *cause) {
  ob_code code = classify(cause);
  link->code = cause->domain == MONGOC_ERROR_SERVER ? (int32_t)cause->code : 0;
  link->is_broken |= code == OB_UNAVAILABLE;
  bool seeks_set = cause->domain == MONGOC_ERROR_SERVER_SELECTION &&
                   mongoc_uri_get_replica_set(mongoc_client_get_uri(link->client));
  return ob_fail(link->error, code, "MongoDB: %s%s",
                 seeks_set ? "found no primary of the URL's replica set: " : "", cause->message);
}

/* To libmongoc, a command whose write was refused has succeeded. */
static bool check_writes(ob_link *link) {
  const char *message = ob_bson_string(link->reply, "writeErrors.0.errmsg");
  int64_t code = ob_bson_integer(link->reply, "writeErrors.0.code");
  uint32_t domain = MONGOC_ERROR_SERVER;
  if (!message) {
    message = ob_bson_string(link->reply, "writeConcernError.errmsg");
    domain = MONGOC_ERROR_WRITE_CONCERN;
  }
  if (!message) return true;
  bson_error_t cause;
  bson_set_error(&cause, domain, (uint32_t)code, "%s", message);
  return ob_link_fail(link, &cause);
}

static const bson_t *send_command(ob_link *link, const char *database, bson_t *command,
                                  const bson_t *options) {
  bool done = !link->error->code;
  if (done) {
    bson_t reply;
    bson_error_t cause;
    done = mongoc_client_command_with_opts(link->client, database, command, NULL, options, &reply,
                                           &cause);
    bson_destroy(link->reply);
    link->reply = bson_copy(&reply);
    bson_destroy(&reply);
    done = done ? check_writes(link) : ob_link_fail(link, &cause);
  }
  bson_destroy(command);
  return done ? link->reply : NULL;
}

void ob_link_add_session(ob_link *link, bson_t *options) {
  bson_error_t cause;
  if (!link->error->code && !mongoc_client_session_append(link->session, options, &cause))
    ob_link_fail(link, &cause);
}

const bson_t *ob_link_run(ob_link *link, bson_t *command) {
  OB_BSON options = BSON_INITIALIZER;
  ob_link_add_session(link, &options);
  return send_command(link, link->database, command, &options);
}

const bson_t *ob_link_admin(ob_link *link, bson_t *command) {
  return send_command(link, "admin", command, NULL);
}

static bool check_server(ob_link *link) {
  const bson_t *hello = ob_link_admin(link, BCON_NEW("hello", BCON_INT32(1)));
  if (!hello) return false;
  if (!ob_bson_string(hello, "setName"))
    return ob_fail(link->error, OB_INVALID,
                   "this MongoDB server is not in a replica set, which transactions need. One node "
                   "is enough: start mongod with --replSet NAME, and run rs.initiate() once");
  if (ob_bson_integer(hello, "maxWireVersion") < WIRE_VERSION_7_0)
    return ob_fail(link->error, OB_INVALID, "this MongoDB server is older than 7.0");
  return ob_bson_integer(hello, "isWritablePrimary") ||
         ob_fail(link->error, OB_UNAVAILABLE,
                 "this MongoDB server is not its set's primary now; with replicaSet=NAME in the "
                 "URL, the primary is found wherever it is");
}

/* Reading only from the primary, it needs no help to see its own writes. */
static bool start_session(ob_link *link) {
  bson_error_t cause;
  mongoc_session_opt_t *options = mongoc_session_opts_new();
  mongoc_session_opts_set_causal_consistency(options, false);
  link->session = mongoc_client_start_session(link->client, options, &cause);
  mongoc_session_opts_destroy(options);
  return link->session || ob_link_fail(link, &cause);
}

static mongoc_write_concern_t *new_write_concern(bool awaits_majority) {
  mongoc_write_concern_t *concern = mongoc_write_concern_new();
  mongoc_write_concern_set_w(concern, 1);
  if (awaits_majority) {
    mongoc_write_concern_set_wmajority(concern, MAJORITY_TIMEOUT_MS);
    mongoc_write_concern_set_journal(concern, true);
  }
  return concern;
}

bool ob_link_open(ob_link *link, const char *url, const char *role, int32_t timeout_ms) {
  mongoc_uri_t *uri = ob_mongodb_read_url(url, timeout_ms, link->error);
  if (!uri) return false;
  /* A database's name would not always fit. */
  char name[MONGOC_HANDSHAKE_APPNAME_MAX];
  snprintf(name, sizeof name, "outbox %s %016" PRIx64, role,
           ob_hash(ob_text_of(mongoc_uri_get_database(uri)), 0));
  mongoc_uri_set_appname(uri, name);
  mongoc_write_concern_t *concern = new_write_concern(true);
  mongoc_uri_set_write_concern(uri, concern);
  mongoc_write_concern_destroy(concern);

  bson_error_t cause;
  link->client = mongoc_client_new_from_uri_with_error(uri, &cause);
  mongoc_uri_destroy(uri);
  if (!link->client) return ob_fail(link->error, OB_UNAVAILABLE, "MongoDB: %s", cause.message);
  mongoc_client_set_error_api(link->client, MONGOC_ERROR_API_VERSION_2);
  link->database = mongoc_uri_get_database(mongoc_client_get_uri(link->client));
  return check_server(link) && start_session(link);
}

const char *ob_link_name(const ob_link *link) {
  return mongoc_uri_get_appname(mongoc_client_get_uri(link->client));
}

/* A client that was reset neither aborts nor ends its sessions. Destroying one with TLS would still
 * say goodbye on its sockets, so a child leaves that one be. */
void ob_link_close(ob_link *link, bool inherited) {
  if (link->client && (inherited || link->is_broken)) mongoc_client_reset(link->client);
  mongoc_client_session_destroy(link->session);
  if (link->client && !(inherited && mongoc_uri_get_tls(mongoc_client_get_uri(link->client))))
    mongoc_client_destroy(link->client);
  bson_destroy(link->reply);
  *link = (ob_link){.error = link->error};
}

/* Within a transaction, both read concerns see the primary's latest commits. */
bool ob_link_begin(ob_link *link, ob_intent intent) {
  if (link->error->code) return false;
  mongoc_transaction_opt_t *options = mongoc_transaction_opts_new();
  mongoc_write_concern_t *writes = new_write_concern(intent == OB_WRITES);
  mongoc_read_concern_t *reads = mongoc_read_concern_new();
  mongoc_read_concern_set_level(reads, intent == OB_READS ? "local" : OB_WRITERS_CONCERN);
  mongoc_transaction_opts_set_write_concern(options, writes);
  mongoc_transaction_opts_set_read_concern(options, reads);
  bson_error_t cause;
  link->in_transaction = mongoc_client_session_start_transaction(link->session, options, &cause);
  mongoc_read_concern_destroy(reads);
  mongoc_write_concern_destroy(writes);
  mongoc_transaction_opts_destroy(options);
  return link->in_transaction || ob_link_fail(link, &cause);
}

bool ob_link_commit(ob_link *link) {
  if (link->error->code) return false;
  bson_error_t cause;
  link->in_transaction = !mongoc_client_session_commit_transaction(link->session, NULL, &cause);
  return !link->in_transaction || ob_link_fail(link, &cause);
}

void ob_link_abort(ob_link *link) {
  if (!link->in_transaction || link->is_broken) return;
  mongoc_client_session_abort_transaction(link->session, NULL);
  link->in_transaction = false;
}

void ob_orphans_add(ob_orphans *orphans, const ob_link *link) {
  bson_iter_t id;
  if (!link->is_broken || !link->in_transaction || orphans->count == OB_COUNT(orphans->ids) ||
      !ob_bson_find(mongoc_client_session_get_lsid(link->session), "id", &id))
    return;
  uint32_t size;
  const uint8_t *bytes;
  bson_iter_binary(&id, NULL, &size, &bytes);
  if (size == sizeof orphans->ids[0]) memcpy(orphans->ids[orphans->count++], bytes, size);
}

void ob_orphans_end(ob_orphans *orphans, ob_link *link) {
  while (orphans->count && !link->error->code) {
    const uint8_t *id = orphans->ids[orphans->count - 1];
    ob_link_admin(link,
                  BCON_NEW("killSessions", "[", "{", "id",
                           BCON_BIN(BSON_SUBTYPE_UUID, id, sizeof orphans->ids[0]), "}", "]"));
    if (link->is_broken) return;
    link->error->code = OB_OK; /* if that is not allowed, the server ends it in time */
    orphans->count--;
  }
}

bool ob_bson_find(const bson_t *document, const char *path, bson_iter_t *value) {
  bson_iter_t root;
  return document && bson_iter_init(&root, document) &&
         bson_iter_find_descendant(&root, path, value);
}

int64_t ob_bson_integer(const bson_t *document, const char *path) {
  bson_iter_t value;
  return ob_bson_find(document, path, &value) ? bson_iter_as_int64(&value) : 0;
}

const char *ob_bson_string(const bson_t *document, const char *path) {
  bson_iter_t value;
  return ob_bson_find(document, path, &value) ? bson_iter_utf8(&value, NULL) : NULL;
}

const bson_t *ob_bson_view(const bson_iter_t *value, bson_t *view) {
  uint32_t size;
  const uint8_t *data;
  if (BSON_ITER_HOLDS_ARRAY(value)) bson_iter_array(value, &size, &data);
  else bson_iter_document(value, &size, &data);
  if (!data || !bson_init_static(view, data, size)) bson_init(view);
  return view;
}
