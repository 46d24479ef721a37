/* A webhook's stored definition, checked and made ready for sending. */
#pragma once

#include <curl/curl.h>

#include "base/json_read.h"
#include "webhook/signature.h"
#include "webhook/url.h"

/* It lives in the arena that it was read into. */
typedef struct {
  ob_url url;
  ob_webhook_format format;
  int64_t timeout_ms;
  ob_texts keys;              /* the newest first */
  struct curl_slist *headers; /* those that all its requests have */
  const ob_json *names;       /* what to call event types; may be NULL */
  ob_texts confidential;      /* what a reply must not bring into the store */
} ob_endpoint;

/* A failure goes to the arena's error. It names the option, and quotes no value. */
bool ob_endpoint_read(ob_arena *arena, ob_text definition, ob_endpoint *endpoint);

/* Overwrites with asterisks whatever in `text` is confidential. */
void ob_endpoint_redact(const ob_endpoint *endpoint, char *text, size_t size);

/* Puts a NUL-terminated line, which it borrows, before the other `headers`. */
void ob_add_header(ob_arena *arena, struct curl_slist **headers, const char *line);

static inline bool ob_is_control(char byte) { return (unsigned char)byte < ' ' || byte == 0x7F; }
