#include "webhook/url.h"

#include <curl/curl.h>
#include <pthread.h>

static CURLcode started;

static void start_libcurl(void) { started = curl_global_init(CURL_GLOBAL_DEFAULT); }

bool ob_start_libcurl(ob_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_libcurl);
  return !started || ob_fail(error, OB_IO, "libcurl cannot start: %s", curl_easy_strerror(started));
}

static ob_text part_of(ob_arena *arena, CURLU *parts, CURLUPart which, unsigned flags) {
  char *part = NULL;
  CURLUcode code = curl_url_get(parts, which, &part, flags);
  if (code == CURLUE_OUT_OF_MEMORY) ob_fail_memory(arena->error);
  if (code == CURLUE_URLDECODE)
    ob_fail(arena->error, OB_INVALID, "url must not hold a control character in its credentials");
  ob_text copy = ob_copy(arena, ob_text_of(part ? part : ""));
  curl_free(part);
  return copy;
}

/* Takes a part out of the URL, and returns it. */
static ob_text cut(ob_arena *arena, CURLU *parts, CURLUPart which, unsigned flags) {
  ob_text part = part_of(arena, parts, which, flags);
  curl_url_set(parts, which, NULL, 0);
  return part;
}

static void mask_query(ob_arena *arena, const char *query, ob_bytes *shown, ob_texts *values) {
  for (char lead = '?'; *query; lead = '&') {
    size_t whole = strcspn(query, "&"), equals = strcspn(query, "=&");
    size_t name = equals < whole ? equals + 1 : 0;
    ob_append_format(arena, shown, "%c%.*s***", lead, (int)name, query);
    ob_push(arena, values, ob_copy(arena, (ob_text){query + name, whole - name}));
    query += whole + (query[whole] == '&');
  }
}

static bool is_ascii(ob_text text) {
  for (size_t i = 0; i < text.size; i++)
    if (text.data[i] & 0x80) return false;
  return true;
}

static void take_apart(ob_arena *arena, CURLU *parts, ob_url *url) {
  url->user = cut(arena, parts, CURLUPART_USER, CURLU_URLDECODE);
  url->password = cut(arena, parts, CURLUPART_PASSWORD, CURLU_URLDECODE);
  url->target = part_of(arena, parts, CURLUPART_URL, 0);
  url->host = part_of(arena, parts, CURLUPART_HOST, 0);
  if (!is_ascii(url->host)) /* whether libcurl could convert it would depend on the locale */
    ob_fail(arena->error, OB_INVALID, "url must have its host in ASCII: use the xn-- form");
  if (url->host.data[0] == '[')
    url->host = ob_copy(arena, (ob_text){url->host.data + 1, url->host.size - 2});

  ob_text query = cut(arena, parts, CURLUPART_QUERY, 0);
  cut(arena, parts, CURLUPART_FRAGMENT, 0);
  if (url->user.size || url->password.size) curl_url_set(parts, CURLUPART_USER, "***", 0);
  ob_bytes shown = {0};
  ob_append_format(arena, &shown, "%s", part_of(arena, parts, CURLUPART_URL, 0).data);
  mask_query(arena, query.data, &shown, &url->query_values);
  url->shown = ob_bytes_text(&shown);
}

static bool has_scheme(ob_text text, const char *scheme) {
  return curl_strnequal(text.data, scheme, strlen(scheme));
}

bool ob_url_parse(ob_arena *arena, ob_text text, ob_url *url) {
  if (!ob_start_libcurl(arena->error)) return false;
  text = ob_copy(arena, text);
  *url = (ob_url){.is_https = has_scheme(text, "https://")};
  if (!url->is_https && !has_scheme(text, "http://"))
    return ob_fail(arena->error, OB_INVALID, "url must start with http:// or https://");
  CURLU *parts = curl_url();
  CURLUcode code = parts ? curl_url_set(parts, CURLUPART_URL, text.data, 0) : CURLUE_OUT_OF_MEMORY;
  if (code) ob_fail(arena->error, OB_INVALID, "url is not valid: %s", curl_url_strerror(code));
  else take_apart(arena, parts, url);
  curl_url_cleanup(parts);
  return !arena->error->code;
}
