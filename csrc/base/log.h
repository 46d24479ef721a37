/* What a box has to say, from any of its threads. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/text.h"

typedef enum { OB_INFO, OB_WARN, OB_ERROR } ob_level;

/* What a line is about. Either may be empty. */
typedef struct {
  ob_text subscription, event_id;
} ob_topic;

#define OB_NO_TOPIC ((ob_topic){0})

typedef struct ob_line {
  struct ob_line *next;
  ob_level level;
  ob_topic topic;
  ob_text message;
  char bytes[];
} ob_line;

/* Warnings and errors go to standard error, unless `collected`: then all lines wait to be taken. */
typedef struct {
  bool collected;
  int bell; /* rung for each line that waits, or -1 */
  pthread_mutex_t lock;
  ob_line *first, *last;
  atomic_size_t waiting;
} ob_log;

void ob_log_init(ob_log *log, bool collected);
void ob_log_destroy(ob_log *log);
void ob_say(ob_log *log, ob_level level, ob_topic topic, const char *format, ...) OB_PRINTF(4);

/* The oldest waiting line, or NULL. It stays until it is dropped. */
const ob_line *ob_log_peek(ob_log *log);
void ob_log_drop(ob_log *log);

const char *ob_level_name(ob_level level);
