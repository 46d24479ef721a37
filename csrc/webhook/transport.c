#include "webhook/transport.h"

#include <errno.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "webhook/message.h"
#include "webhook/reply.h"
#include "webhook/sockets.h"

enum { MOST_ENDPOINTS = 16384 };

/* An endpoint, shared by the cache and the requests to it. */
typedef struct {
  int references;
  ob_error error; /* why its definition cannot be used */
  ob_arena arena;
  ob_endpoint endpoint;
} destination;

typedef struct request {
  LIST_ENTRY(request) link;
  ob_transport *transport;
  CURL *easy;
  destination *destination; /* which `easy` is set up for; kept while the request is spare */
  int64_t ticket;
  bool repeated;
  ob_error error;
  ob_arena arena;
  ob_reply reply;
} request;

typedef LIST_HEAD(requests, request) requests;

struct ob_transport {
  const ob_reach *reach;
  ob_feed feed;
  CURLM *multi;
  ob_sockets sockets;
  ob_signer signer;
  requests flying, spare;

  ob_error error;
  ob_arena arena;
  ob_map destinations; /* by revision */
};

static void drop_destination(destination *self) {
  if (!self || --self->references) return;
  ob_arena_free(&self->arena);
  free(self);
}

static void forget_destinations(ob_transport *self) {
  for (size_t i = 0; i < self->destinations.capacity; i++) {
    drop_destination(self->destinations.entries[i].pointer);
    self->destinations.entries[i] = (ob_entry){0};
  }
  self->destinations.count = 0;
}

/* NULL when memory runs out. */
static destination *find_destination(ob_transport *self, const ob_delivery *delivery) {
  destination *found = ob_map_get(&self->destinations, delivery->revision).pointer;
  if (found) return found;
  if (self->destinations.count == MOST_ENDPOINTS) forget_destinations(self);
  if (!ob_map_reserve(&self->arena, &self->destinations, 1) || !(found = malloc(sizeof *found)))
    return NULL;
  *found = (destination){.references = 1, .arena.error = &found->error};
  ob_endpoint_read(&found->arena, delivery->subscription->definition, &found->endpoint);
  if (found->error.code == OB_MEMORY) {
    drop_destination(found);
    return NULL;
  }
  ob_map_set_pointer(&self->arena, &self->destinations, delivery->revision, found);
  return found;
}

bool ob_address_of_socket(const struct sockaddr *socket_address, ob_address *address, char *text) {
  int family = socket_address->sa_family;
  const void *bytes = &((const struct sockaddr_in *)socket_address)->sin_addr;
  if (family == AF_INET6) {
    bytes = &((const struct sockaddr_in6 *)socket_address)->sin6_addr;
    memcpy(address->bytes, bytes, sizeof address->bytes);
  } else {
    *address = ob_address_from_ipv4(bytes);
  }
  return inet_ntop(family, bytes, text, INET6_ADDRSTRLEN) != NULL;
}

/* Every connection starts here, after its name was resolved, so no answer of DNS gets around the
 * guard. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *peer) {
  (void)purpose;
  request *asker = context;
  ob_transport *self = asker->transport;
  ob_reply *reply = &asker->reply;
  ob_address address;
  char text[INET6_ADDRSTRLEN];
  if (!ob_address_of_socket(&peer->addr, &address, text)) return CURL_SOCKET_BAD;
  const char *refusal = ob_guard_refusal(&self->reach->guard, address);
  if (refusal) {
    reply->refusal = refusal;
    memcpy(reply->refused, text, sizeof text);
    return CURL_SOCKET_BAD;
  }
  int opened = ob_sockets_open(&self->sockets, peer->family, peer->socktype, peer->protocol);
  if (opened < 0) reply->socket_errno = errno;
  reply->has_socket |= opened >= 0;
  return opened;
}

static int close_socket(void *sockets, curl_socket_t socket) {
  return ob_sockets_close(sockets, socket);
}

/* If epoll refuses, that request times out. To report it would end all the others too. */
static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *sockets, void *unused) {
  (void)easy, (void)unused;
  ob_sockets_watch(sockets, socket,
                   (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0));
  return 0;
}

/* With a directory of certificates beside the file, libcurl parses the file for each connection. */
static void trust(CURL *easy, const char *ca_file) {
  if (!ca_file) ca_file = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (!ca_file) return;
  curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file);
  curl_easy_setopt(easy, CURLOPT_CAPATH, (const char *)NULL);
}

static request *new_request(ob_transport *transport) {
  request *self = malloc(sizeof *self);
  CURL *easy = self ? curl_easy_init() : NULL;
  /* An empty proxy overrules the environment's, behind which the guard would see nothing. */
  if (!easy || curl_easy_setopt(easy, CURLOPT_PROXY, "")) {
    curl_easy_cleanup(easy);
    free(self);
    return NULL;
  }
  *self = (request){.transport = transport, .easy = easy, .arena.error = &self->error};
  trust(easy, transport->reach->ca_file);
  curl_easy_setopt(easy, CURLOPT_PRIVATE, self);
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* or a timeout waits for a slow name server */
#endif
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, self);
  curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, &transport->sockets);
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, ob_reply_take_header);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, &self->reply);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, ob_reply_take_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &self->reply);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, self->reply.problem);
  LIST_INSERT_HEAD(&transport->spare, self, link);
  return self;
}

static bool aim(request *self, destination *target) {
  if (self->destination == target) return true;
  const ob_endpoint *endpoint = &target->endpoint;
  drop_destination(self->destination);
  self->destination = NULL;
  if (curl_easy_setopt(self->easy, CURLOPT_URL, endpoint->url.target.data))
    return ob_fail_memory(&self->error);
  curl_easy_setopt(self->easy, CURLOPT_TIMEOUT_MS, (long)endpoint->timeout_ms);
  /* Over TLS the first connection may turn out to be HTTP/2, and then serves all. */
  curl_easy_setopt(self->easy, CURLOPT_PIPEWAIT, (long)endpoint->url.is_https);
  self->destination = target;
  target->references++;
  return true;
}

static bool take_off(request *self) {
  self->reply = (ob_reply){0};
  return !curl_multi_add_handle(self->transport->multi, self->easy);
}

static bool launch(request *self, destination *target, const ob_delivery *delivery) {
  ob_transport *transport = self->transport;
  if (target->error.code)
    return ob_fail(&self->error, OB_FORMAT, "its stored %s", target->error.message);
  ob_message message = ob_message_write(&self->arena, &transport->signer, &target->endpoint,
                                        delivery, ob_system_ms());
  if (self->error.code || !aim(self, target)) return false;
  self->repeated = false;
  curl_easy_setopt(self->easy, CURLOPT_HTTPHEADER, message.headers);
  curl_easy_setopt(self->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)message.body.size);
  curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, message.body.data);
  return take_off(self) || ob_fail_memory(&self->error);
}

static void move(request *self, requests *list) {
  LIST_REMOVE(self, link);
  LIST_INSERT_HEAD(list, self, link);
}

static void finish(request *self, const ob_outcome *outcome) {
  const ob_feed *feed = &self->transport->feed;
  feed->finish(feed->source, self->ticket, outcome);
  ob_arena_free(&self->arena);
  self->error.code = OB_OK;
  move(self, &self->transport->spare);
}

void ob_transport_send(ob_transport *self, const ob_delivery *delivery) {
  destination *target = find_destination(self, delivery);
  request *sent = LIST_EMPTY(&self->spare) ? new_request(self) : LIST_FIRST(&self->spare);
  if (!target || !sent) {
    self->feed.finish(self->feed.source, delivery->ticket,
                      &(ob_outcome){OB_UNREACHABLE, OB_TEXT("this worker is out of memory")});
    return;
  }
  sent->ticket = delivery->ticket;
  move(sent, &self->flying);
  if (launch(sent, target, delivery)) return;
  ob_result result = sent->error.code == OB_INVALID ? OB_GAVE_UP : OB_UNREACHABLE;
  finish(sent, &(ob_outcome){result, ob_text_of(sent->error.message)});
}

void ob_transport_wait(ob_transport *self, int64_t longest_ms) {
  long timeout_ms = -1;
  curl_multi_timeout(self->multi, &timeout_ms);
  ob_sockets_wait(&self->sockets, (int)ob_min(timeout_ms < 0 ? INT32_MAX : timeout_ms, longest_ms));
}

static void land(request *self, CURLcode code) {
  curl_multi_remove_handle(self->transport->multi, self->easy);
  if (!self->repeated && ob_reply_lost_connection(&self->reply, self->easy, code)) {
    self->repeated = true;
    if (take_off(self)) return;
  }
  ob_outcome outcome =
      ob_reply_judge(&self->arena, &self->reply, &self->destination->endpoint, self->easy, code);
  finish(self, &outcome);
}

static void collect(ob_transport *self) {
  int left;
  for (const CURLMsg *done; (done = curl_multi_info_read(self->multi, &left));) {
    request *ended = NULL;
    curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &ended);
    land(ended, done->data.result);
  }
}

/* After an error of its own, libcurl cannot go on with any transfer that it has. */
static void act(ob_transport *self, curl_socket_t socket, int mask) {
  CURLMcode code = curl_multi_socket_action(self->multi, socket, mask, &(int){0});
  if (code == CURLM_OK) return;
  collect(self);
  for (request *each; (each = LIST_FIRST(&self->flying));) {
    curl_multi_remove_handle(self->multi, each->easy);
    finish(each, &(ob_outcome){OB_UNREACHABLE, ob_text_of(curl_multi_strerror(code))});
  }
}

/* libcurl ignores the bells, as it does any descriptor that it does not know. */
void ob_transport_advance(ob_transport *self) {
  for (int i = 0; i < self->sockets.ready_count; i++) {
    const struct epoll_event *event = &self->sockets.ready[i];
    act(self, event->data.fd,
        (event->events & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
            (event->events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
            (event->events & EPOLLERR ? CURL_CSELECT_ERR : 0));
  }
  self->sockets.ready_count = 0;
  act(self, CURL_SOCKET_TIMEOUT, 0);
  collect(self);
}

bool ob_transport_is_idle(const ob_transport *self) { return LIST_EMPTY(&self->flying); }

void ob_transport_give_back(ob_transport *self, const ob_outcome *outcome) {
  while (!LIST_EMPTY(&self->flying)) finish(LIST_FIRST(&self->flying), outcome);
}

bool ob_transport_watch(ob_transport *self, int bell, ob_error *error) {
  return ob_sockets_watch(&self->sockets, bell, EPOLLIN) ||
         ob_fail_errno(error, "watch", "an eventfd");
}

ob_transport *ob_transport_new(const ob_reach *reach, ob_feed feed, ob_error *error) {
  if (!ob_start_libcurl(error)) return NULL;
  ob_transport *self = malloc(sizeof *self);
  if (!self) {
    ob_fail_memory(error);
    return NULL;
  }
  *self = (ob_transport){reach, feed, curl_multi_init(), .arena.error = &self->error};
  if (!ob_sockets_init(&self->sockets, error) || !self->multi) {
    ob_fail_memory(error);
    ob_transport_free(self);
    return NULL;
  }
  curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
  curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, &self->sockets);
  /* At the limit, libcurl closes the connection that has been idle for longest. */
  curl_multi_setopt(self->multi, CURLMOPT_MAXCONNECTS, (long)reach->most_connections);
  curl_multi_setopt(self->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, (long)reach->most_connections);
  return self;
}

static void free_requests(ob_transport *self, requests *list, bool with_handles) {
  for (request *each = LIST_FIRST(list), *next; each; each = next) {
    next = LIST_NEXT(each, link);
    if (with_handles) {
      curl_multi_remove_handle(self->multi, each->easy);
      curl_easy_cleanup(each->easy);
    }
    drop_destination(each->destination);
    ob_arena_free(&each->arena);
    free(each);
  }
  LIST_INIT(list);
}

void ob_transport_abandon(ob_transport *self) {
  free_requests(self, &self->flying, false);
  free_requests(self, &self->spare, false);
  ob_sockets_free(&self->sockets);
  forget_destinations(self);
  ob_arena_free(&self->arena);
  free(self);
}

void ob_transport_free(ob_transport *self) {
  ob_muffle muffle = ob_muffle_begin(true);
  free_requests(self, &self->flying, true);
  free_requests(self, &self->spare, true);
  curl_multi_cleanup(self->multi);
  ob_muffle_end(&muffle);
  ob_signer_free(&self->signer);
  ob_transport_abandon(self);
}
