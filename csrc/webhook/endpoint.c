#include "webhook/endpoint.h"

#include "base/numbers.h"

#define TOKEN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"

enum {
  SHORTEST_CREDENTIAL =
      8, /* a shorter value in a header or a query would match all sorts of replies */
  LONGEST_HEADER = 8192,
};

/* They frame the request, or sign it. Each is the start of a line. */
static const char *const reserved_headers[] = {
    "connection:",
    "content-length:",
    "expect:",
    "host:",
    "te:",
    "transfer-encoding:",
    "upgrade:",
    "webhook-id:",
    "webhook-signature:",
    "webhook-timestamp:",
    "x-sveltycms-",
};

void ob_add_header(ob_arena *arena, struct curl_slist **headers, const char *line) {
  struct curl_slist *header = ob_alloc(arena, sizeof *header);
  if (!header) return;
  *header = (struct curl_slist){(char *)line, *headers};
  *headers = header;
}

static bool starts_like(const char *line, const char *start) {
  return curl_strnequal(line, start, strlen(start));
}

static void add_unless_given(ob_arena *arena, ob_endpoint *self, const char *line) {
  for (const struct curl_slist *given = self->headers; given; given = given->next)
    if (curl_strnequal(given->data, line, strcspn(line, ":") + 1)) return;
  ob_add_header(arena, &self->headers, line);
}

/* What follows the last `separator`: the token of "Bearer token", or the key of "whsec_key". */
static ob_text last_part(ob_text text, char separator) {
  const char *last = text.size ? memrchr(text.data, separator, text.size) : NULL;
  return last ? (ob_text){last + 1, (size_t)(text.data + text.size - last - 1)} : text;
}

static void keep_confidential(ob_arena *arena, ob_endpoint *self, ob_text text, char separator) {
  if (text.size) ob_push(arena, &self->confidential, text);
  ob_text part = last_part(text, separator);
  if (part.size < text.size && part.size >= SHORTEST_CREDENTIAL)
    ob_push(arena, &self->confidential, part);
}

static const char *fault_of_header(const char *line, ob_text value) {
  for (size_t i = 0; i < OB_COUNT(reserved_headers); i++)
    if (starts_like(line, reserved_headers[i])) return "is set by the sender alone";
  for (size_t i = 0; i < value.size; i++)
    if (ob_is_control(value.data[i])) return "must not hold a line break or a control character";
  if (value.size > LONGEST_HEADER) return "must not be longer than 8192 bytes";
  return strspn(strchr(line, ':') + 1, " ") > value.size ? "must not be blank" : NULL;
}

static bool read_header(ob_arena *arena, ob_endpoint *self, ob_text name, ob_text value) {
  const char *line = ob_format(arena, "%.*s: %.*s", OB_SHOW(name), OB_SHOW(value)).data;
  if (!name.size || strspn(line, TOKEN) != name.size)
    return ob_fail(arena->error, OB_INVALID, "headers has a key that is not a header's name");
  const char *fault = fault_of_header(line, value);
  if (fault) return ob_fail(arena->error, OB_INVALID, "headers.%.*s %s", OB_SHOW(name), fault);
  ob_add_header(arena, &self->headers, line);
  if (value.size >= SHORTEST_CREDENTIAL && !starts_like(line, "content-type:"))
    keep_confidential(arena, self, value, ' ');
  return true;
}

static void add_credentials(ob_arena *arena, ob_endpoint *self) {
  const ob_url *url = &self->url;
  ob_bytes encoded = {0};
  ob_append_base64(arena, &encoded, ob_format(arena, "%s:%s", url->user.data, url->password.data));
  ob_text basic = ob_bytes_text(&encoded);
  add_unless_given(arena, self, ob_format(arena, "authorization: Basic %.*s", OB_SHOW(basic)).data);
  keep_confidential(arena, self, basic, '\0');
  keep_confidential(arena, self, url->password.size ? url->password : url->user, '\0');
}

static void read_headers(ob_arena *arena, ob_endpoint *self, const ob_json *headers) {
  const ob_json *name = headers ? headers + 1 : NULL;
  for (; name && name < ob_json_after(headers); name = ob_json_after(name + 1)) {
    ob_text value = name[1].kind == OB_JSON_STRING ? name[1].string : OB_TEXT("");
    if (!read_header(arena, self, name->string, value)) return;
  }
  if (self->url.user.size || self->url.password.size) add_credentials(arena, self);
  add_unless_given(arena, self, "content-type: application/json");
  add_unless_given(arena, self, "user-agent: outbox");
  add_unless_given(arena, self, "expect:"); /* so libcurl sends a large body without asking */
}

static void read_keys(ob_arena *arena, ob_endpoint *self, const ob_json *secrets) {
  OB_JSON_EACH(secret, secrets) {
    if (secret->kind != OB_JSON_STRING) continue;
    ob_push(arena, &self->keys, ob_key_of(arena, self->format, secret->string));
    keep_confidential(arena, self, secret->string, '_');
  }
  if (!self->keys.count) ob_fail(arena->error, OB_INVALID, "secret is missing");
}

static ob_webhook_format read_format(ob_arena *arena, ob_text name) {
  for (int format = 0; ob_format_names[format]; format++)
    if (ob_text_equal(name, ob_text_of(ob_format_names[format]))) return (ob_webhook_format)format;
  ob_fail(arena->error, OB_FORMAT, "format is not one that this release knows");
  return OB_STANDARD;
}

static int longer_first(const void *a, const void *b) {
  return ob_compare((int64_t)((const ob_text *)b)->size, (int64_t)((const ob_text *)a)->size);
}

bool ob_endpoint_read(ob_arena *arena, ob_text definition, ob_endpoint *self) {
  const ob_json *root = ob_json_parse(arena, ob_copy(arena, definition));
  const ob_json *webhook = ob_json_member(root, "webhook", OB_JSON_OBJECT);
  *self = (ob_endpoint){
      .format = read_format(arena, ob_json_string(webhook, "format")),
      .timeout_ms = ob_clamp(ob_json_integer(root, "timeout_ms", 0), 1, INT32_MAX),
      .names = ob_json_member(webhook, "names", OB_JSON_OBJECT),
  };
  if (!ob_url_parse(arena, ob_json_string(webhook, "url"), &self->url)) return false;
  read_keys(arena, self, ob_json_member(webhook, "secrets", OB_JSON_ARRAY));
  read_headers(arena, self, ob_json_member(webhook, "headers", OB_JSON_OBJECT));
  OB_EACH(value, self->url.query_values) {
    if (value->size >= SHORTEST_CREDENTIAL) ob_push(arena, &self->confidential, *value);
  }
  ob_sort(&self->confidential, longer_first); /* or hiding a part would leave the whole unmatched */
  return !arena->error->code;
}

void ob_endpoint_redact(const ob_endpoint *self, char *text, size_t size) {
  const char *end = text + size;
  OB_EACH(secret, self->confidential) {
    for (char *at = text; (at = memmem(at, (size_t)(end - at), secret->data, secret->size));
         at += secret->size)
      memset(at, '*', secret->size);
  }
}
