#include "webhook/reply.h"

#include <errno.h>

#include "base/numbers.h"

/* A reply is read to its end, within this, so that its connection can be used again. */
enum { LONGEST_REPLY = 64 << 10 };

size_t ob_reply_take_header(char *data, size_t one, size_t size, void *reply) {
  (void)data, (void)one;
  ob_reply *self = reply;
  self->received += size;
  return self->received <= LONGEST_REPLY ? size : 0;
}

size_t ob_reply_take_body(char *data, size_t one, size_t size, void *reply) {
  ob_reply *self = reply;
  size_t room = sizeof self->start - self->kept, kept = size < room ? size : room;
  memcpy(self->start + self->kept, data, kept);
  self->kept += kept;
  return ob_reply_take_header(data, one, size, reply);
}

/* Whether the status says that the receiver is down or misdeployed, rather than that it refuses
 * this one event. */
static bool means_outage(long status) {
  return status / 100 != 4 || status == 401 || status == 403 || status == 404 || status == 408 ||
         status == 429;
}

static ob_text redact(ob_arena *arena, const ob_endpoint *endpoint, ob_text text) {
  ob_text copy = ob_copy(arena, text);
  ob_endpoint_redact(endpoint, (char *)copy.data, copy.size);
  return copy;
}

static ob_text describe_status(ob_arena *arena, const ob_endpoint *endpoint, CURL *easy,
                               long status) {
  const char *location = NULL;
  ob_url target;
  curl_easy_getinfo(easy, CURLINFO_REDIRECT_URL, &location);
  if (!location) return ob_format(arena, "HTTP %ld", status);
  ob_text shown = ob_url_parse(arena, ob_text_of(location), &target)
                      ? redact(arena, endpoint, target.shown)
                      : OB_TEXT("what is not an HTTP address");
  return ob_format(arena, "HTTP %ld: a redirect to %s, which is not followed", status, shown.data);
}

static ob_outcome judge_status(ob_arena *arena, ob_reply *self, const ob_endpoint *endpoint,
                               CURL *easy, long status) {
  ob_endpoint_redact(endpoint, self->start, self->kept);
  ob_outcome outcome = {
      OB_DELIVERED,
      .detail = {self->start, (size_t)ob_min((int64_t)self->kept, OB_REPLY_KEPT / 2)},
      .http_status = status,
  };
  if (status / 100 == 2) return outcome;
  curl_off_t seconds = 0;
  curl_easy_getinfo(easy, CURLINFO_RETRY_AFTER, &seconds);
  outcome.result = status == 410 ? OB_GONE : OB_FAILED;
  outcome.error = describe_status(arena, endpoint, easy, status);
  outcome.retry_after_ms = ob_clamp(seconds, 0, INT32_MAX) * 1000;
  outcome.outage = means_outage(status);
  return outcome;
}

/* What stopped the request on this side, through no fault of the receiver's. Or empty. */
static ob_text find_obstacle(ob_arena *arena, const ob_reply *self, CURLcode code) {
  if (code == CURLE_SSL_CACERT_BADFILE) return OB_TEXT("this worker cannot read its CA file");
  if (code == CURLE_OUT_OF_MEMORY) return OB_TEXT("this worker is out of memory");
  if (self->has_socket) return (ob_text){0};
  if (self->socket_errno == EMFILE || self->socket_errno == ENFILE)
    return OB_TEXT("this worker is out of file descriptors");
  if (!self->refusal) return (ob_text){0};
  return ob_format(arena, "%s is a %s address, which is blocked unless it is in allow_networks",
                   self->refused, self->refusal);
}

static long final_status(CURL *easy) {
  long status = 0;
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
  return status >= 200 ? status : 0;
}

bool ob_reply_lost_connection(const ob_reply *self, CURL *easy, CURLcode code) {
  bool broke = code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR;
  bool lost = code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM || (broke && !self->has_socket);
  return lost && !final_status(easy);
}

/* Once there is a status, it decides, whatever became of the rest of the reply. */
ob_outcome ob_reply_judge(ob_arena *arena, ob_reply *self, const ob_endpoint *endpoint, CURL *easy,
                          CURLcode code) {
  long status = final_status(easy);
  if (status) return judge_status(arena, self, endpoint, easy, status);
  ob_text obstacle = find_obstacle(arena, self, code);
  if (obstacle.size) return (ob_outcome){OB_UNREACHABLE, obstacle};
  const char *problem = code ? curl_easy_strerror(code) : "the reply had no final status";
  if (code && self->problem[0]) problem = self->problem;
  return (ob_outcome){OB_FAILED, ob_text_of(problem), .outage = true};
}
