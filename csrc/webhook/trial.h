/* Trying an endpoint by hand, on the caller's thread. Results and failures go to the arena. */
#pragma once

#include "base/arena.h"
#include "webhook/transport.h"

typedef struct {
  ob_text id;
  ob_outcome outcome; /* its text is UTF-8 */
  int64_t duration_ms;
} ob_trial;

/* Sends one signed event of the type outbox.test, and waits for what comes of it. */
ob_trial ob_trial_send(ob_arena *arena, const ob_reach *reach, const ob_subscription *webhook,
                       ob_text tenant);

/* The addresses of a host, as text. */
ob_texts ob_trial_resolve(ob_arena *arena, const char *host);
