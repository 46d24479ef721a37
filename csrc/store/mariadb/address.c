/* No message here quotes the URL: in a malformed one, any part may be a piece of the password. */
#include "store/mariadb/address.h"

#include <curl/curl.h>

enum { USUAL_PORT = 3306, CONNECT_TIMEOUT = 5, TIMEOUT = 30, LONGEST_TIMEOUT = 86400 };

static bool refuse(ob_arena *arena, const char *problem) {
  return ob_fail(arena->error, OB_INVALID,
                 "the URL must read mariadb://USER:PASSWORD@HOST:PORT/DATABASE, with any of"
                 " @ / ? # %% in a part percent-encoded: %s",
                 problem);
}

/* As it is written, or NULL. */
static char *part_of(ob_arena *arena, CURLU *url, CURLUPart which) {
  char *found = NULL, *copy = NULL;
  CURLUcode result = curl_url_get(url, which, &found, 0);
  if (result == CURLUE_OUT_OF_MEMORY) ob_fail_memory(arena->error);
  if (result == CURLUE_OK) copy = ob_alloc(arena, strlen(found) + 1);
  if (copy) memcpy(copy, found, strlen(found) + 1);
  curl_free(found);
  return copy;
}

static const char *decoded(ob_arena *arena, const char *text) {
  if (!text) return NULL;
  int size = 0;
  char *plain = curl_easy_unescape(NULL, text, 0, &size);
  if (!plain) ob_fail_memory(arena->error);
  else if (strlen(plain) != (size_t)size) refuse(arena, "it holds a NUL");
  ob_text copy = ob_copy(arena, ob_text_of(plain ? plain : ""));
  curl_free(plain);
  return copy.data;
}

static unsigned seconds_in(ob_arena *arena, const char *name, const char *value) {
  char *end;
  long seconds = strtol(value, &end, 10);
  if (*end || seconds < 1 || seconds > LONGEST_TIMEOUT)
    ob_fail(arena->error, OB_INVALID, "the URL's %s must be 1 to %d seconds", name,
            LONGEST_TIMEOUT);
  return (unsigned)seconds;
}

static void set_parameter(ob_arena *arena, ob_mariadb_address *address, const char *name,
                          const char *value) {
  if (!strcmp(name, "socket")) address->socket = value;
  else if (!strcmp(name, "ssl_ca")) address->ssl_ca = value;
  else if (!strcmp(name, "ssl_cert")) address->ssl_cert = value;
  else if (!strcmp(name, "ssl_key")) address->ssl_key = value;
  else if (!strcmp(name, "ssl") && !strcmp(value, "true")) address->ssl = true;
  else if (!strcmp(name, "ssl") && !strcmp(value, "false")) address->ssl = false;
  else if (!strcmp(name, "timeout")) address->timeout = seconds_in(arena, name, value);
  else if (!strcmp(name, "connect_timeout"))
    address->connect_timeout = seconds_in(arena, name, value);
  else
    ob_fail(arena->error, OB_INVALID,
            "the URL has an unknown parameter: it takes ssl=true, ssl_ca, ssl_cert, ssl_key,"
            " socket, timeout and connect_timeout");
}

static void read_parameters(ob_arena *arena, ob_mariadb_address *address, char *query) {
  for (char *value; (value = strsep(&query, "&"));) {
    if (!*value) continue;
    const char *name = strsep(&value, "=");
    if (value && *value) set_parameter(arena, address, name, decoded(arena, value));
    else refuse(arena, "a parameter has no value");
  }
  address->ssl |= address->ssl_ca || address->ssl_cert || address->ssl_key;
}

static bool read_parts(ob_arena *arena, CURLU *url, ob_mariadb_address *address) {
  char *host = part_of(arena, url, CURLUPART_HOST), *port = part_of(arena, url, CURLUPART_PORT);
  char *path = part_of(arena, url, CURLUPART_PATH), *query = part_of(arena, url, CURLUPART_QUERY);
  if (!host || !path) return refuse(arena, "it names no host");
  /* user:12/34@host reads as a host, a port and a path. */
  if (strchr(path, '@') || (query && strchr(query, '@')) || part_of(arena, url, CURLUPART_FRAGMENT))
    return refuse(arena, "one of them is out of place");
  if (!path[1]) return refuse(arena, "it names no database");

  *address = (ob_mariadb_address){
      .user = decoded(arena, part_of(arena, url, CURLUPART_USER)),
      .password = decoded(arena, part_of(arena, url, CURLUPART_PASSWORD)),
      .database = decoded(arena, path + 1),
      .port = port ? (unsigned)strtoul(port, NULL, 10) : USUAL_PORT,
      .connect_timeout = CONNECT_TIMEOUT,
      .timeout = TIMEOUT,
  };
  read_parameters(arena, address, query);
  ob_text server = address->socket ? ob_text_of(address->socket)
                                   : ob_format(arena, "%s:%u", host, address->port);
  address->label = ob_format(arena, "MariaDB database %s at %s", path + 1, server.data).data;
  address->host = strtok_r(host, "[]", &(char *){NULL}); /* which enclose an IPv6 address */
  return !arena->error->code;
}

bool ob_mariadb_parse_url(ob_arena *arena, const char *url, ob_mariadb_address *address) {
  CURLU *parts = curl_url();
  if (!parts) return ob_fail_memory(arena->error);
  CURLUcode result = curl_url_set(parts, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME);
  bool parsed = result == CURLUE_OK ? read_parts(arena, parts, address)
                                    : refuse(arena, curl_url_strerror(result));
  curl_url_cleanup(parts);
  return parsed;
}
