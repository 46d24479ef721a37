#include "store/mongodb/json.h"

#include <locale.h>

/* libbson reads and writes numbers by the thread's locale. glibc does not allocate this one. */
static locale_t use_plain_numbers(void) { return uselocale(newlocale(LC_ALL_MASK, "C", NULL)); }

static void restore_locale(locale_t before) { freelocale(uselocale(before)); }

bson_t *ob_bson_from_json(ob_text text, ob_error *error) {
  bson_error_t cause;
  locale_t before = use_plain_numbers();
  bson_t *document = bson_new_from_json((const uint8_t *)text.data, (ssize_t)text.size, &cause);
  restore_locale(before);
  if (!document) ob_fail(error, OB_INVALID, "not a MongoDB document: %s", cause.message);
  return document;
}

/* libbson writes only whole documents, so the value goes into one and is cut out again. */
ob_text ob_bson_to_json(const bson_iter_t *value, ob_arena *arena) {
  const ob_text opening = OB_TEXT("{ \"v\" : "), closing = OB_TEXT(" }");
  bson_t wrapper = BSON_INITIALIZER;
  bson_append_iter(&wrapper, "v", 1, value);
  size_t size;
  locale_t before = use_plain_numbers();
  char *json = bson_as_relaxed_extended_json(&wrapper, &size);
  restore_locale(before);
  ob_text text = OB_TEXT("");
  if (json && size > opening.size + closing.size)
    text = ob_copy(arena, (ob_text){json + opening.size, size - opening.size - closing.size});
  bson_free(json);
  bson_destroy(&wrapper);
  return text;
}
