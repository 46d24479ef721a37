#include "engine/definition.h"

#include <math.h>

#include "base/numbers.h"

enum { DEFAULT_ATTEMPTS = 5, DEFAULT_TIMEOUT_MS = 300000 };

/* Any program may have changed what is stored, so no number is taken on trust. */
static int64_t bounded(int64_t number, int64_t least) {
  return ob_clamp(number, least, OB_NEVER / 4);
}

ob_retry_policy ob_read_retry(const ob_json *object, ob_arena *arena) {
  const ob_json *jitter = ob_json_member(object, "jitter", OB_JSON_FLOAT);
  const ob_json *waits = ob_json_member(object, "schedule_ms", OB_JSON_ARRAY);
  ob_integers schedule = {0};
  OB_JSON_EACH(wait, waits) {
    if (wait->kind == OB_JSON_INTEGER) ob_push(arena, &schedule, bounded(wait->integer, 0));
  }
  return (ob_retry_policy){
      .attempts = ob_json_integer(object, "attempts", DEFAULT_ATTEMPTS),
      .base_ms = bounded(ob_json_integer(object, "base_ms", OB_DEFAULT_BASE_MS), 0),
      .cap_ms = bounded(ob_json_integer(object, "cap_ms", OB_DEFAULT_CAP_MS), 0),
      .jitter = jitter ? fmin(fmax(jitter->number, 0), 1) : 0,
      .schedule_ms = schedule.items,
      .schedule_size = schedule.count,
  };
}

static ob_kind kind_of(const ob_json *root) {
  const ob_json *webhook = ob_json_member(root, "webhook", OB_JSON_OBJECT);
  if (!webhook) return OB_HANDLER;
  return ob_json_boolean(webhook, "mapped", false) ? OB_MAPPED_WEBHOOK : OB_WEBHOOK;
}

/* One allocation holds it all. What is read from the text is never longer than the text. */
ob_definition *ob_definition_new(const ob_subscription *row, const ob_retry_policy *retry,
                                 ob_arena *scratch) {
  const ob_json *root = ob_json_parse(scratch, row->definition);
  const ob_json *patterns = ob_json_member(root, "patterns", OB_JSON_ARRAY);
  const ob_json *own_retry = ob_json_member(root, "retry", OB_JSON_OBJECT);
  if (!patterns) {
    ob_fail(scratch->error, OB_FORMAT, "the subscription %.*s has no patterns", OB_SHOW(row->name));
    return NULL;
  }
  ob_retry_policy policy = own_retry ? ob_read_retry(own_retry, scratch) : *retry;
  ob_text schedule = {(const char *)policy.schedule_ms, policy.schedule_size * sizeof(int64_t)};
  ob_definition *self = malloc(sizeof *self + patterns->count * sizeof(ob_text) + schedule.size +
                               row->name.size + 2 * row->definition.size);
  if (!self) {
    ob_fail_memory(scratch->error);
    return NULL;
  }
  *self = (ob_definition){
      .references = 1,
      .row = *row,
      .revision = (int64_t)ob_hash(row->definition, (uint64_t)row->id),
      .kind = kind_of(root),
      .patterns = (ob_text *)(self + 1),
      .retry = policy,
      .ordered = ob_json_boolean(root, "ordered", true),
      .wanted_lanes = ob_clamp(ob_json_integer(root, "lanes", 1), 1, OB_MOST_LANES),
      .timeout_ms = bounded(ob_json_integer(root, "timeout_ms", DEFAULT_TIMEOUT_MS), 1),
      .concurrency = ob_clamp(ob_json_integer(root, "concurrency", 1), 1, INT16_MAX),
  };
  char *cursor = (char *)(self->patterns + patterns->count);
  self->retry.schedule_ms = (const int64_t *)ob_text_place(&cursor, schedule).data;
  self->row.name = ob_text_place(&cursor, row->name);
  self->row.definition = ob_text_place(&cursor, row->definition);
  self->tenant = ob_text_place(&cursor, ob_json_string(root, "tenant"));
  OB_JSON_EACH(pattern, patterns) {
    if (pattern->kind == OB_JSON_STRING)
      self->patterns[self->pattern_count++] = ob_text_place(&cursor, pattern->string);
  }
  return self;
}

void ob_definition_drop(ob_definition *definition) {
  if (definition && --definition->references == 0) free(definition);
}

bool ob_pattern_matches(ob_text pattern, ob_text type) {
  if (pattern.size && pattern.data[pattern.size - 1] == '*')
    return ob_text_starts(type, (ob_text){pattern.data, pattern.size - 1});
  return ob_text_equal(pattern, type);
}

bool ob_definition_matches(const ob_definition *definition, const ob_event *event) {
  if (!ob_serves_tenant(definition, event->tenant)) return false;
  for (size_t i = 0; i < definition->pattern_count; i++)
    if (ob_pattern_matches(definition->patterns[i], event->type)) return true;
  return false;
}
