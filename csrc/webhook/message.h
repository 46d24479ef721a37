/* The body and the signed headers of one attempt, in its endpoint's format. */
#pragma once

#include "store/delivery.h"
#include "webhook/endpoint.h"

typedef struct {
  ob_text body;
  struct curl_slist *headers; /* ends with the endpoint's own */
} ob_message;

/* `now` is in epoch milliseconds. A failure goes to the arena's error. */
ob_message ob_message_write(ob_arena *arena, ob_signer *signer, const ob_endpoint *endpoint,
                            const ob_delivery *delivery, int64_t now);
