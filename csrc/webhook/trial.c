#include "webhook/trial.h"

#include <arpa/inet.h>
#include <netdb.h>

#include "base/clock.h"
#include "base/ids.h"
#include "base/numbers.h"
#include "base/thread.h"

typedef struct {
  ob_arena *arena;
  ob_outcome outcome;
} record;

static ob_text repair(ob_arena *arena, ob_text text) {
  size_t room = text.size * 3;
  char *out = ob_alloc(arena, room);
  return out ? ob_utf8_repair(text, out, room) : (ob_text){0};
}

static void keep_outcome(void *source, int64_t ticket, const ob_outcome *outcome) {
  (void)ticket;
  record *self = source;
  self->outcome = *outcome;
  self->outcome.error = repair(self->arena, outcome->error);
  self->outcome.detail = repair(self->arena, outcome->detail);
}

ob_trial ob_trial_send(ob_arena *arena, const ob_reach *reach, const ob_subscription *webhook,
                       ob_text tenant) {
  record result = {arena};
  ob_transport *transport =
      ob_transport_new(reach, (ob_feed){&result, .finish = keep_outcome}, arena->error);
  if (!transport) return (ob_trial){0};

  int64_t now = ob_system_ms(), began_at = ob_steady_ms();
  ob_id id = ob_id_next(&(ob_id_source){0}, now);
  ob_event event = {
      .tenant = tenant, .type = OB_TEXT("outbox.test"), .created_at = now, .id = ob_id_text(&id)};
  ob_transport_send(
      transport,
      &(ob_delivery){.event = event, .subscription = webhook, .data = OB_TEXT("{\"test\":true}")});
  ob_muffle muffle = ob_muffle_begin(true);
  while (!ob_transport_is_idle(transport)) {
    ob_transport_wait(transport, OB_NEVER);
    ob_transport_advance(transport);
  }
  ob_muffle_end(&muffle);
  ob_trial trial = {ob_copy(arena, event.id), result.outcome, ob_steady_ms() - began_at};
  ob_transport_free(transport);
  return trial;
}

ob_texts ob_trial_resolve(ob_arena *arena, const char *host) {
  ob_texts addresses = {0};
  struct addrinfo *found = NULL;
  int failure = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (failure) {
    ob_fail(arena->error, OB_UNAVAILABLE, "cannot resolve %s: %s", host, gai_strerror(failure));
    return addresses;
  }
  for (const struct addrinfo *each = found; each; each = each->ai_next) {
    char text[INET6_ADDRSTRLEN];
    if (ob_address_of_socket(each->ai_addr, &(ob_address){0}, text))
      ob_push(arena, &addresses, ob_copy(arena, ob_text_of(text)));
  }
  freeaddrinfo(found);
  return addresses;
}
