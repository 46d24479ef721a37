#include "store/mongodb/url.h"

#include <pthread.h>
#include <string.h>

enum { CONNECT_TIMEOUT_MS = 5000 };

/* libmongoc only warns of an option that it does not know, and a misspelt `tls` must not pass. */
static _Thread_local bson_error_t *warning;

static void hear(mongoc_log_level_t level, const char *domain, const char *message, void *unused) {
  (void)domain, (void)unused;
  if (warning && level <= MONGOC_LOG_LEVEL_WARNING && !warning->code)
    bson_set_error(warning, MONGOC_ERROR_COMMAND, MONGOC_ERROR_COMMAND_INVALID_ARG, "%s", message);
}

static void start_library(void) {
  mongoc_init();
  mongoc_log_set_handler(hear, NULL);
}

/* In a malformed URL, any part that libmongoc quotes may be a part of a secret. */
static void refuse(const char *url, const char *reason, ob_error *error) {
  bool has_secret = strchr(url, '@') || strcasestr(url, "password") || strcasestr(url, "token");
  size_t shown = has_secret ? strcspn(reason, "\"'[") : strlen(reason);
  ob_fail(error, OB_INVALID, "the MongoDB URL is not valid: %.*s%s", (int)shown, reason,
          reason[shown] ? "(not shown; are the user and password percent-encoded?)" : "");
}

/* libmongoc would take the rest of such a password for a host or a database, and name it. */
static bool has_stray_at_sign(const char *url) {
  const char *rest = strpbrk(strstr(url, "://") + strlen("://"), "@/");
  return rest && memchr(rest + 1, '@', strcspn(rest + 1, "?"));
}

static void set_default(mongoc_uri_t *uri, const char *option, int32_t value) {
  if (mongoc_uri_get_option_as_int32(uri, option, 0) <= 0)
    mongoc_uri_set_option_as_int32(uri, option, value);
}

/* The engine retries, with a new client: libmongoc would first wait out a cooldown. */
static void configure(mongoc_uri_t *uri, int32_t timeout_ms) {
  set_default(uri, MONGOC_URI_CONNECTTIMEOUTMS, CONNECT_TIMEOUT_MS);
  set_default(uri, MONGOC_URI_SOCKETTIMEOUTMS, timeout_ms);
  mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYREADS, false);
  mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYWRITES, false);

  mongoc_read_prefs_t *preference = mongoc_read_prefs_new(MONGOC_READ_PRIMARY);
  mongoc_uri_set_read_prefs_t(uri, preference);
  mongoc_read_prefs_destroy(preference);
  mongoc_read_concern_t *concern = mongoc_read_concern_new();
  mongoc_read_concern_set_level(concern, MONGOC_READ_CONCERN_LEVEL_LOCAL);
  mongoc_uri_set_read_concern(uri, concern);
  mongoc_read_concern_destroy(concern);
}

mongoc_uri_t *ob_mongodb_read_url(const char *url, int32_t timeout_ms, ob_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_library);
  bson_error_t cause = {0};
  warning = &cause;
  mongoc_uri_t *uri = mongoc_uri_new_with_error(url, &cause);
  warning = NULL;

  const char *database = uri ? mongoc_uri_get_database(uri) : NULL;
  if (!uri || cause.code) {
    refuse(url, cause.message, error);
  } else if (!database || !*database) {
    refuse(url, "it names no database, as mongodb://HOST/DATABASE does", error);
  } else if (has_stray_at_sign(url)) {
    refuse(url, "in its user and password, / must be written as %2F, and @ as %40", error);
  } else {
    configure(uri, timeout_ms);
    return uri;
  }
  mongoc_uri_destroy(uri);
  return NULL;
}
