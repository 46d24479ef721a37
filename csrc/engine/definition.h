/* A subscription, with its definition read. */
#pragma once

#include <stdatomic.h>

#include "base/backoff.h"
#include "base/json_read.h"
#include "store/records.h"

typedef enum {
  OB_HANDLER,        /* a Lua function */
  OB_WEBHOOK,        /* goes to the wire without entering Lua */
  OB_MAPPED_WEBHOOK, /* goes through a Lua function first */
} ob_kind;

/* Shared by counting references. Only `row.lanes` and `row.paused` ever change, and only the thread
 * that refreshes the catalog may look at them. */
typedef struct {
  atomic_int references;
  ob_subscription row;
  int64_t revision; /* a hash of the definition */
  ob_kind kind;
  ob_text tenant; /* empty for all */
  ob_text *patterns;
  size_t pattern_count;
  ob_retry_policy retry;
  bool ordered;
  int64_t wanted_lanes, timeout_ms, concurrency;
} ob_definition;

/* NULL with the error of `scratch` set. `retry` serves a definition that has none of its own. */
ob_definition *ob_definition_new(const ob_subscription *row, const ob_retry_policy *retry,
                                 ob_arena *scratch);

static inline ob_definition *ob_definition_share(ob_definition *definition) {
  atomic_fetch_add_explicit(&definition->references, 1, memory_order_relaxed);
  return definition;
}

void ob_definition_drop(ob_definition *definition);

/* Reads `{attempts, base_ms, cap_ms, jitter, schedule_ms}`, with the schedule in `arena`. */
ob_retry_policy ob_read_retry(const ob_json *object, ob_arena *arena);

/* A pattern is an event type, or the start of one followed by `*`. */
bool ob_pattern_matches(ob_text pattern, ob_text type);

static inline bool ob_serves_tenant(const ob_definition *definition, ob_text tenant) {
  return !definition->tenant.size || ob_text_equal(definition->tenant, tenant);
}

bool ob_definition_matches(const ob_definition *definition, const ob_event *event);
