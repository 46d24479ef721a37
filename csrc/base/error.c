#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool ob_fail(ob_error *error, ob_code code, const char *format, ...) {
  if (error->code) return false;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  error->code = code;
  return false;
}

bool ob_fail_errno(ob_error *error, const char *action, const char *path) {
  int cause = errno;
  char reason[128];
  ob_code code = cause == ENOSPC || cause == EDQUOT || cause == EFBIG ? OB_FULL : OB_IO;
  return ob_fail(error, code, "cannot %s %s: %s", action, path,
                 strerror_r(cause, reason, sizeof reason));
}

bool ob_fail_memory(ob_error *error) { return ob_fail(error, OB_MEMORY, "out of memory"); }

bool ob_fail_with(ob_error *error, const ob_error *cause) {
  return ob_fail(error, cause->code, "%s", cause->message);
}

const char *ob_code_name(ob_code code) {
  static const char *const names[] = {
      [OB_OK] = "ok",
      [OB_BUSY] = "busy",
      [OB_UNAVAILABLE] = "unavailable",
      [OB_FULL] = "full",
      [OB_IO] = "io",
      [OB_FORMAT] = "format",
      [OB_MEMORY] = "memory",
      [OB_INVALID] = "invalid",
      [OB_NOT_FOUND] = "not_found",
      [OB_CONFLICT] = "conflict",
  };
  return names[code];
}
