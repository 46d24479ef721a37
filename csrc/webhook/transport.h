/* Many requests at once, on libcurl's multi interface and epoll. For one thread at a time. */
#pragma once

#include "store/delivery.h"
#include "webhook/guard.h"

/* How one box reaches the network. */
typedef struct {
  ob_guard guard;
  const char *ca_file; /* or NULL, for the system's */
  int64_t most_connections;
} ob_reach;

typedef struct ob_transport ob_transport;

/* Borrows `reach`. Outcomes go to the feed's `finish`, and are valid during that call. */
ob_transport *ob_transport_new(const ob_reach *reach, ob_feed feed, ob_error *error);
/* Drops what is in flight, unfinished. */
void ob_transport_free(ob_transport *transport);
/* Closes its descriptors, with no word to the receivers and no call to libcurl or OpenSSL, whose
 * memory is left behind. A forked child has neither their connections nor their threads. */
void ob_transport_abandon(ob_transport *transport);

/* Makes `wait` return when that descriptor is readable too. */
bool ob_transport_watch(ob_transport *transport, int bell, ob_error *error);

void ob_transport_send(ob_transport *transport, const ob_delivery *delivery);
/* Waits, at most so long, until there is something for `advance` to do. It does not use OpenSSL. */
void ob_transport_wait(ob_transport *transport, int64_t longest_ms);
void ob_transport_advance(ob_transport *transport);

bool ob_transport_is_idle(const ob_transport *transport);
/* Finishes all that is in flight as not made. Only `abandon` may follow. */
void ob_transport_give_back(ob_transport *transport, const ob_outcome *outcome);

/* False for what is neither IPv4 nor IPv6. `text` has room for INET6_ADDRSTRLEN bytes. */
struct sockaddr;
bool ob_address_of_socket(const struct sockaddr *socket_address, ob_address *address, char *text);
