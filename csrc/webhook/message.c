#include "webhook/message.h"

#include <time.h>

#include "base/json_write.h"

enum { ENVELOPE_SIZE = 256 }; /* enough for most, so that the body is not moved as it grows */

typedef struct {
  ob_arena *arena;
  ob_signer *signer;
  const ob_endpoint *endpoint;
  const ob_delivery *delivery;
  ob_text type; /* as the receiver knows it */
  int64_t now;
  ob_bytes body;
  struct curl_slist *headers;
} writer;

/* Each of these writes a member of the body. `lead` is all that comes before its value. */
static void put_json(writer *self, const char *lead, ob_text json) {
  ob_append(self->arena, &self->body, ob_text_of(lead));
  ob_append(self->arena, &self->body, json);
}

static void put_string(writer *self, const char *lead, ob_text text) {
  ob_append(self->arena, &self->body, ob_text_of(lead));
  if (!ob_json_write_string(self->arena, &self->body, text))
    ob_fail(self->arena->error, OB_INVALID, "the event holds text that is not UTF-8");
}

static void put_instant(writer *self, const char *lead, int64_t epoch_ms) {
  time_t seconds = epoch_ms / 1000;
  struct tm utc = {0};
  gmtime_r(&seconds, &utc);
  ob_append_format(self->arena, &self->body, "%s\"%04d-%02d-%02dT%02d:%02d:%02d.%03dZ\"", lead,
                   utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min,
                   utc.tm_sec, abs((int)(epoch_ms % 1000)));
}

/* A control character is written as %XX, so that no event can end the line. */
static void put_header(writer *self, const char *lead, ob_text value) {
  ob_bytes line = {0};
  ob_append(self->arena, &line, ob_text_of(lead));
  for (size_t at = 0, end = 0; at < value.size; at = ++end) {
    while (end < value.size && !ob_is_control(value.data[end])) end++;
    ob_append(self->arena, &line, (ob_text){value.data + at, end - at});
    if (end < value.size) ob_append_format(self->arena, &line, "%%%02X", value.data[end]);
  }
  ob_push(self->arena, &line, '\0');
  ob_add_header(self->arena, &self->headers, line.items);
}

/* Ends the body, and signs it with the first `count` keys. */
static void sign(writer *self, const char *timestamp_lead, const char *signature_lead,
                 size_t count) {
  ob_bytes timestamp = {0}, signatures = {0};
  ob_push(self->arena, &self->body, '}');
  ob_json_write_integer(self->arena, &timestamp, self->now / 1000);
  ob_signed content = {self->delivery->event.id, ob_bytes_text(&timestamp),
                       ob_bytes_text(&self->body)};
  for (size_t i = 0; i < count; i++) {
    if (i) ob_push(self->arena, &signatures, ' ');
    ob_append_signature(self->arena, &signatures, self->signer, self->endpoint->format,
                        self->endpoint->keys.items[i], content);
  }
  put_header(self, signature_lead, ob_bytes_text(&signatures));
  put_header(self, timestamp_lead, content.timestamp);
}

static void write_standard(writer *self) {
  put_string(self, "{\"type\":", self->type);
  put_instant(self, ",\"timestamp\":", self->delivery->event.created_at);
  put_json(self, ",\"data\":", self->delivery->data);
  sign(self, "webhook-timestamp: ", "webhook-signature: ", self->endpoint->keys.count);
  put_header(self, "webhook-id: ", self->delivery->event.id);
}

/* Only the body is signed, so its timestamp is the attempt's: that lets a receiver refuse replays.
 */
static void write_sveltycms(writer *self) {
  const ob_event *event = &self->delivery->event;
  put_string(self, "{\"event\":", self->type);
  put_instant(self, ",\"timestamp\":", self->now);
  put_json(self, ",\"payload\":", self->delivery->data);
  put_string(self, ",\"webhookId\":", self->delivery->subscription->name);
  put_string(self, ",\"deliveryId\":", event->id);
  put_string(self, ",\"tenantId\":", event->tenant);
  sign(self, "X-SveltyCMS-Timestamp: ", "X-SveltyCMS-Signature: ", 1);
  put_header(self, "X-SveltyCMS-Delivery: ", event->id);
  put_header(self, "X-SveltyCMS-Event: ", self->type);
}

ob_message ob_message_write(ob_arena *arena, ob_signer *signer, const ob_endpoint *endpoint,
                            const ob_delivery *delivery, int64_t now) {
  writer self = {arena, signer, endpoint, delivery, .now = now, .headers = endpoint->headers};
  if (endpoint->names)
    self.type = ob_json_string(endpoint->names, ob_copy(arena, delivery->event.type).data);
  if (!self.type.size) self.type = delivery->event.type;
  if (ob_reserve(arena, &self.body, delivery->data.size + ENVELOPE_SIZE))
    (endpoint->format == OB_STANDARD ? write_standard : write_sveltycms)(&self);
  return (ob_message){ob_bytes_text(&self.body), self.headers};
}
