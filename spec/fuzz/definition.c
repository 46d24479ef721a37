/* Stored definitions, which any program with access to the store may have changed. Whatever one
 * says, the numbers that the worker computes with must be in range. */
#include "engine/definition.h"
#include "base/numbers.h"
#include "fuzz.h"
#include "webhook/endpoint.h"

static void check_definition(const ob_definition *definition) {
  assert(definition->wanted_lanes >= 1 && definition->wanted_lanes <= OB_MOST_LANES);
  assert(definition->concurrency >= 1 && definition->concurrency < OB_NEVER);
  assert(definition->timeout_ms >= 1 && definition->timeout_ms < OB_NEVER);
  for (int64_t failures = 1; failures < 100; failures += failures / 4 + 1) {
    int64_t wait = ob_backoff_ms(&definition->retry, failures, UINT64_MAX / (uint64_t)failures);
    assert(wait >= 0 && wait < OB_NEVER / 2);
  }
  ob_definition_matches(definition, &(ob_event){.tenant = OB_TEXT("t"), .type = OB_TEXT("a:b")});
}

/* No stored text may add a line to a request. */
static void check_endpoint(const ob_endpoint *endpoint) {
  for (const struct curl_slist *header = endpoint->headers; header; header = header->next)
    assert(!strpbrk(header->data, "\r\n"));
  assert(!strpbrk(endpoint->url.target.data, " \r\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ob_error error = {0};
  ob_arena arena = {.error = &error};
  ob_subscription row = {.id = 1, .name = OB_TEXT("name"), .definition = text_of(data, size)};
  ob_retry_policy usual = ob_read_retry(NULL, &arena);
  ob_definition *definition = ob_definition_new(&row, &usual, &arena);
  assert(definition || error.code);
  ob_arena_reset(&arena); /* it must not point there */
  if (definition) {
    ob_endpoint endpoint;
    check_definition(definition);
    if (ob_endpoint_read(&arena, row.definition, &endpoint)) check_endpoint(&endpoint);
  }
  ob_definition_drop(definition);
  ob_arena_free(&arena);
  return 0;
}
