/* Failures at run time: a code for programs and a message for people. */
#pragma once

#include <stdbool.h>

#define OB_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef enum {
  OB_OK,
  OB_BUSY,        /* a lock was not free in time */
  OB_UNAVAILABLE, /* the store cannot be reached; a commit may or may not have happened */
  OB_FULL,        /* no room on the disk or in the spool */
  OB_IO,          /* anything else that the system or the store refused */
  OB_FORMAT,      /* stored data that this release cannot read */
  OB_MEMORY,
  OB_INVALID,
  OB_NOT_FOUND,
  OB_CONFLICT, /* changed by someone else since it was read */
} ob_code;

/* Zeroed means no failure. */
typedef struct {
  ob_code code;
  char message[512];
} ob_error;

/* These keep the first failure, which is the cause, and return false. */
bool ob_fail(ob_error *error, ob_code code, const char *format, ...) OB_PRINTF(3);
bool ob_fail_errno(ob_error *error, const char *action, const char *path);
bool ob_fail_memory(ob_error *error);
bool ob_fail_with(ob_error *error, const ob_error *cause);

const char *ob_code_name(ob_code code);
