/* What came of a request, and what that means for its delivery. */
#pragma once

#include <arpa/inet.h>

#include "store/delivery.h"
#include "webhook/endpoint.h"

/* Twice what is recorded, so that a secret which crosses that end is still found. */
enum { OB_REPLY_KEPT = 2048 };

/* It starts zeroed. */
typedef struct {
  bool has_socket;
  int socket_errno;    /* of one that could not be made */
  const char *refusal; /* the guard's, of `refused` */
  char refused[INET6_ADDRSTRLEN];

  size_t received, kept;
  char start[OB_REPLY_KEPT]; /* of the body */
  char problem[CURL_ERROR_SIZE];
} ob_reply;

/* libcurl's callbacks. They end a transfer whose reply goes on for too long. */
size_t ob_reply_take_header(char *data, size_t one, size_t size, void *reply);
size_t ob_reply_take_body(char *data, size_t one, size_t size, void *reply);

/* Whether the request only met a kept connection as the receiver was retiring it. libcurl sends
 * most of those again by itself, but not all that an HTTP/2 GOAWAY cuts off. */
bool ob_reply_lost_connection(const ob_reply *reply, CURL *easy, CURLcode code);

/* The outcome's text is in `reply` and `arena`. */
ob_outcome ob_reply_judge(ob_arena *arena, ob_reply *reply, const ob_endpoint *endpoint, CURL *easy,
                          CURLcode code);
