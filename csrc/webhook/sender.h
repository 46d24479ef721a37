/* A box's courier: a thread that takes webhook deliveries from the engine, and sends them. */
#pragma once

#include "base/thread.h"
#include "webhook/transport.h"

/* It has no thread, no descriptor and nothing of libcurl's until the engine starts it. */
typedef struct {
  ob_reach reach;
  ob_transport *transport;
  ob_feed feed;
  ob_thread thread;
} ob_sender;

/* `sender`, and what `guard` and `ca_file` point to, must outlive the box that gets the courier. */
ob_courier ob_sender_init(ob_sender *sender, ob_guard guard, const char *ca_file);
